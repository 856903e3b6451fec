/*
 * Does not try again if its server is not listening yet. The fault stands in for a late server.
 *
 * check: connect-once
 * options: --fault reject=8:1
 * status: 1
 * says: refusal: connect-once.*failed: type == RDMA_CM_EVENT_CONNECT_REQUEST
 * twin: refusal: connect-once
 */
#include "../rig.h"

int main(void)
{
	struct rdma_event_channel *events = rdma_create_event_channel();
	struct rdma_cm_id *server = listening_id(events), *client = NULL, *child;
	enum rdma_cm_event_type type;

	do {
		if (client)
			rdma_destroy_ep(client);
		client = routed_id(events, server);
		must(!rdma_connect(client, NULL));
		type = next_event(events, &child);
	} while (is_fixed && type == RDMA_CM_EVENT_REJECTED);
	must(type == RDMA_CM_EVENT_CONNECT_REQUEST);
	rdma_destroy_id(child);
	rdma_destroy_ep(client);
	rdma_destroy_id(server);
	rdma_destroy_event_channel(events);
	return 0;
}
