/*
 * Never acknowledges a CM event, so it could not have destroyed its id.
 *
 * check: unacked-event
 * status: 0
 * says: warning: unacked-event: .*: 1 CM event.*keeps-cm-event
 * unchecked: 0 warning: leak: .*1 rdma_cm_id
 */
#include "../rig.h"

int main(void)
{
	struct rdma_event_channel *events = rdma_create_event_channel();
	struct rdma_cm_id *id = new_id(events);
	struct rdma_cm_event *event;

	must(!rdma_resolve_addr(id, NULL, loopback(1), 5000) && !rdma_get_cm_event(events, &event));
	if (!is_fixed)
		return 0;
	rdma_ack_cm_event(event);
	rdma_destroy_id(id);
	rdma_destroy_event_channel(events);
	return 0;
}
