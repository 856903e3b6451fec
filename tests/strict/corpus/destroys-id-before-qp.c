/*
 * Destroys an id, and then the QP through that id.
 *
 * check: use-after-destroy
 * status: 66
 * says: ERROR: use-after-destroy: the rdma_cm_id
 * unchecked: 0 warning: leak: .*1 QP
 */
#include "../rig.h"

int main(void)
{
	struct rdma_event_channel *events = rdma_create_event_channel();
	struct rdma_cm_id *server = listening_id(events), *client = routed_id(events, server);

	must(is_fixed || !rdma_destroy_id(client));
	rdma_destroy_qp(client);
	must(!is_fixed || !rdma_destroy_id(client));
	rdma_destroy_id(server);
	rdma_destroy_event_channel(events);
	return 0;
}
