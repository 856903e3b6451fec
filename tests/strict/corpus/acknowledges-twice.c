/*
 * Acknowledges a CM event in its handler, and again in its loop.
 *
 * check: use-after-destroy
 * status: 66
 * says: ERROR: use-after-destroy: the CM event .* acknowledged
 * unchecked: 99 Invalid write
 */
#include "../rig.h"

int main(void)
{
	struct rdma_event_channel *events = rdma_create_event_channel();
	struct rdma_cm_id *id = new_id(events);
	struct rdma_cm_event *event;

	must(!rdma_resolve_addr(id, NULL, loopback(1), 5000) && !rdma_get_cm_event(events, &event));
	must(!rdma_ack_cm_event(event));
	must(is_fixed || rdma_ack_cm_event(event) == -1);
	rdma_destroy_id(id);
	rdma_destroy_event_channel(events);
	return 0;
}
