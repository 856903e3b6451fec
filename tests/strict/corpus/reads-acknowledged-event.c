/*
 * Looks at a CM event after acknowledging it.
 *
 * check: scramble
 * status: 1
 * says: failed: type == RDMA_CM_EVENT_ADDR_RESOLVED
 */
#include "../rig.h"

int main(void)
{
	struct rdma_event_channel *events = rdma_create_event_channel();
	struct rdma_cm_id *id = new_id(events);
	struct rdma_cm_event *event;
	enum rdma_cm_event_type type;

	must(!rdma_resolve_addr(id, NULL, loopback(1), 5000) && !rdma_get_cm_event(events, &event));
	must(is_fixed || !rdma_ack_cm_event(event));
	type = event->event;
	must(!is_fixed || !rdma_ack_cm_event(event));
	must(type == RDMA_CM_EVENT_ADDR_RESOLVED);
	rdma_destroy_id(id);
	rdma_destroy_event_channel(events);
	return 0;
}
