#include "peer.h"

#include "../tests/setup.h"

enum { CQ_SIZE = 1024, IN_FLIGHT = 256 };

void peer_open(struct peer *peer, uint32_t depth)
{
	*peer = (struct peer){ .channel = rdma_create_event_channel(),
			       .depth = depth,
			       .host = INADDR_LOOPBACK,
			       .cq_size = CQ_SIZE };
	MUST(peer->channel);
}

void peer_listen(struct peer *peer, int port)
{
	struct rdma_cm_id *id;

	MUST(!rdma_create_id(peer->channel, &id, peer, RDMA_PS_TCP));
	MUST(setup_listen(id, ipv4(peer->host, port), 0));
}

void peer_dial(struct peer *peer, int port)
{
	struct rdma_cm_id *id;

	MUST(!rdma_create_id(peer->channel, &id, peer, RDMA_PS_TCP));
	MUST(!rdma_resolve_addr(id, NULL, ipv4(peer->host, port), PATIENCE_MS));
}

static void add_cq(struct peer *peer, struct ibv_context *verbs)
{
	struct ibv_comp_channel *channel = NULL;

	MUST(!peer->has_channels || (channel = ibv_create_comp_channel(verbs)));
	peer->cq = ibv_create_cq(verbs, peer->cq_size, NULL, channel,
				 peer->comp_vector % verbs->num_comp_vectors);
	MUST(peer->cq && (!channel || !ibv_req_notify_cq(peer->cq, 0)));
}

static void add_qp(struct rdma_cm_id *id)
{
	struct peer *peer = id->context;
	struct ibv_qp_init_attr init = { .cap = { peer->depth, peer->depth, 1, 1 },
					 .qp_type = IBV_QPT_RC };

	if (!peer->cq)
		add_cq(peer, id->verbs);
	init.send_cq = init.recv_cq = peer->cq;
	MUST(!rdma_create_qp(id, NULL, &init));
	if (!peer->posts_own_receives)
		peer_post_receive(id->qp);
}

struct rdma_cm_id *peer_step(struct peer *peer)
{
	struct rdma_cm_event event;

	do {
		MUST(setup_take_event(peer->channel, &event, NULL));
		if (event.status)
			error(EXIT_FAILURE, 0, "%s, status %d", rdma_event_str(event.event),
			      event.status);
		MUST(setup_advance(&event, add_qp));
		if (event.event == RDMA_CM_EVENT_ESTABLISHED)
			return event.id;
	} while (event.event != RDMA_CM_EVENT_DISCONNECTED);
	while (ibv_poll_cq(peer->cq, 1, &(struct ibv_wc){ 0 }) > 0)
		continue;
	rdma_destroy_ep(event.id);
	return NULL;
}

struct rdma_cm_id *peer_connect_many(struct peer *peer, bool is_server, int port, int count,
				     struct rdma_cm_id **ids)
{
	struct rdma_cm_id *id = NULL;

	for (int started = 0, made = 0; made < count; made++) {
		for (; !is_server && started < count && started - made < IN_FLIGHT; started++)
			peer_dial(peer, port);
		MUST((id = peer_step(peer)));
		if (ids)
			ids[made] = id;
	}
	return id;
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

void peer_take_cq_event(struct ibv_cq *cq)
{
	MUST(!ibv_get_cq_event(cq->channel, &cq, &(void *){ NULL }));
	ibv_ack_cq_events(cq, 1);
	MUST(!ibv_req_notify_cq(cq, 0));
}

uint32_t peer_await(struct ibv_cq *cq)
{
	struct ibv_wc wc;

	do {
		if (cq->channel)
			peer_take_cq_event(cq);
	} while (!ibv_poll_cq(cq, 1, &wc));
	MUST(wc.status == IBV_WC_SUCCESS);
	return wc.qp_num;
}

void peer_await_many(struct ibv_cq *cq, int count)
{
	struct ibv_wc wc;

	while (count--) {
		while (!ibv_poll_cq(cq, 1, &wc))
			peer_take_cq_event(cq);
		MUST(wc.status == IBV_WC_SUCCESS);
	}
}
