/*
 * Goes on using an event channel after giving up root.
 *
 * check: setuid
 * status: 1
 * says: failed: .*rdma_create_id.*Permission denied
 */
#include "../rig.h"

int main(void)
{
	struct rdma_event_channel *events;

	must(!is_fixed || !setuid(65534));
	events = rdma_create_event_channel();
	must(is_fixed || !setuid(65534));
	must(!rdma_destroy_id(new_id(events)));
	rdma_destroy_event_channel(events);
	return 0;
}
