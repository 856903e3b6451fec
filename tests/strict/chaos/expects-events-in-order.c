/*
 * Expects the events of two ids in the order of its calls.
 *
 * freedom: late-event
 * says: failed: is_fixed
 */
#include "../rig.h"

int main(void)
{
	struct rdma_event_channel *events = rdma_create_event_channel();

	for (int i = 0; i < CHAOS_ATTEMPTS; i++) {
		struct rdma_cm_id *ids[] = { new_id(events), new_id(events) }, *id;

		for (int j = 0; j < 2; j++)
			must(!rdma_resolve_addr(ids[j], NULL, loopback(1), PATIENCE_MS));
		for (int j = 0; j < 2; j++) {
			must(next_event(events, &id) == RDMA_CM_EVENT_ADDR_RESOLVED);
			must(is_fixed || id == ids[j]);
		}
		must(!rdma_destroy_id(ids[0]) && !rdma_destroy_id(ids[1]));
	}
	rdma_destroy_event_channel(events);
	return 0;
}
