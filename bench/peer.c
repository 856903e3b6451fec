#include "peer.h"

enum { TIMEOUT_MS = 2000, CQ_SIZE = 1024 };

void peer_open(struct peer *peer, uint32_t depth)
{
	*peer = (struct peer){ .channel = rdma_create_event_channel(), .depth = depth };
	MUST(peer->channel);
}

void peer_listen(struct peer *peer, int port)
{
	struct rdma_cm_id *id;

	MUST(!rdma_create_id(peer->channel, &id, NULL, RDMA_PS_TCP));
	MUST(!rdma_bind_addr(id, loopback(port)) && !rdma_listen(id, 0));
}

void peer_dial(struct peer *peer, int port)
{
	struct rdma_cm_id *id;

	MUST(!rdma_create_id(peer->channel, &id, NULL, RDMA_PS_TCP));
	MUST(!rdma_resolve_addr(id, NULL, loopback(port), TIMEOUT_MS));
}

static void add_qp(struct peer *peer, struct rdma_cm_id *id)
{
	struct ibv_qp_init_attr init = { .cap = { peer->depth, peer->depth, 1, 1 },
					 .qp_type = IBV_QPT_RC };

	if (!peer->cq)
		peer->cq = ibv_create_cq(id->verbs, CQ_SIZE, NULL, NULL, 0);
	init.send_cq = init.recv_cq = peer->cq;
	MUST(!rdma_create_qp(id, NULL, &init));
	peer_post_receive(id->qp);
}

struct rdma_cm_id *peer_step(struct peer *peer)
{
	for (;;) {
		struct rdma_cm_event *fetched, event;

		MUST(!rdma_get_cm_event(peer->channel, &fetched));
		event = *fetched;
		rdma_ack_cm_event(fetched);
		switch (event.event) {
		case RDMA_CM_EVENT_ADDR_RESOLVED:
			MUST(!rdma_resolve_route(event.id, TIMEOUT_MS));
			break;
		case RDMA_CM_EVENT_ROUTE_RESOLVED:
		case RDMA_CM_EVENT_CONNECT_REQUEST:
			add_qp(peer, event.id);
			MUST(!(event.listen_id ? rdma_accept : rdma_connect)(event.id, NULL));
			break;
		case RDMA_CM_EVENT_ESTABLISHED:
			return event.id;
		case RDMA_CM_EVENT_DISCONNECTED:
			while (ibv_poll_cq(peer->cq, 1, &(struct ibv_wc){ 0 }) > 0)
				continue;
			rdma_destroy_ep(event.id);
			return NULL;
		default:
			error(EXIT_FAILURE, 0, "%s, status %d", rdma_event_str(event.event),
			      event.status);
		}
	}
}

void peer_post_receive(struct ibv_qp *qp)
{
	MUST(!ibv_post_recv(qp, &(struct ibv_recv_wr){ 0 }, &(struct ibv_recv_wr *){ NULL }));
}

void peer_send(struct ibv_qp *qp)
{
	MUST(!ibv_post_send(qp, &(struct ibv_send_wr){ .opcode = IBV_WR_SEND },
			    &(struct ibv_send_wr *){ NULL }));
}

uint32_t peer_await(struct ibv_cq *cq)
{
	struct ibv_wc wc;

	while (!ibv_poll_cq(cq, 1, &wc))
		continue;
	MUST(wc.status == IBV_WC_SUCCESS);
	return wc.qp_num;
}
