/* Threads that connect, accept, migrate, poll, deregister and destroy all at once. */
#include "threads.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "api/ends.h"

enum { CONNECTORS = 3, ACCEPTORS = 2, ROUNDS = 300, SIZE = 8192 };

static struct ibv_pd *pd;
static struct ibv_cq *shared_cq;
static atomic_bool is_finished;
static atomic_int established;

/* It fails for a request that has been withdrawn. */
static bool add_shared_qp(struct rdma_cm_id *id)
{
	return !rdma_create_qp(id, pd,
			       &(struct ibv_qp_init_attr){ .send_cq = shared_cq,
							   .recv_cq = shared_cq,
							   .cap = { 4, 4, 1, 1 },
							   .qp_type = IBV_QPT_RC });
}

struct grant {
	uint64_t address;
	uint32_t key;
};

/* Each child goes to a channel of its own, so that no other acceptor gets its events. */
static void serve(struct rdma_cm_id *id, struct grant grant, struct ibv_mr *mr)
{
	struct rdma_event_channel *channel = rdma_create_event_channel();
	struct rdma_cm_event *event;

	MUST(channel && !rdma_migrate_id(id, channel));
	for (bool goes_on = add_shared_qp(id) && !rdma_accept(id, NULL); goes_on;) {
		MUST(!rdma_get_cm_event(channel, &event));
		goes_on = event->event == RDMA_CM_EVENT_ESTABLISHED;
		MUST(!rdma_ack_cm_event(event));
		/* The connector may deregister that memory at any moment. */
		if (goes_on)
			MUST(!rdma_post_read(id, NULL, mr->addr, SIZE, mr, IBV_SEND_SIGNALED,
					     grant.address, grant.key));
		established += goes_on;
	}
	rdma_destroy_ep(id);
	rdma_destroy_event_channel(channel);
}

static void *accept_all(void *unused)
{
	uint8_t bytes[SIZE];
	struct ibv_mr *mr = ibv_reg_mr(pd, bytes, SIZE, ALL_ACCESS);

	for (;;) {
		struct rdma_cm_event *event;
		struct rdma_cm_id *id;
		struct grant grant;

		MUST(!rdma_get_cm_event(listener.channel, &event));
		id = event->listen_id ? event->id : NULL;
		if (id)
			memcpy(&grant, event->param.conn.private_data, sizeof(grant));
		MUST(!rdma_ack_cm_event(event));
		if (!id)
			break;
		serve(id, grant, mr);
	}
	MUST(!ibv_dereg_mr(mr));
	return NULL;
}

static void await(struct rdma_cm_id *id, enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event;

	MUST(!rdma_get_cm_event(id->channel, &event));
	MUST(event->event == type && !rdma_ack_cm_event(event));
}

/* By turns it gives up at once, lets go without a word, and disconnects in good order. */
static void connect_once(int round)
{
	struct rdma_event_channel *channel = rdma_create_event_channel();
	uint8_t *bytes = calloc(1, SIZE);
	struct ibv_mr *mr = ibv_reg_mr(pd, bytes, SIZE, ALL_ACCESS);
	struct grant grant = { (uintptr_t)bytes, mr->rkey };
	struct rdma_cm_id *id = NULL;

	MUST(!rdma_create_id(channel, &id, NULL, RDMA_PS_TCP));
	MUST(!rdma_resolve_addr(id, NULL, rdma_get_local_addr(listener.id), PATIENCE_MS));
	await(id, RDMA_CM_EVENT_ADDR_RESOLVED);
	MUST(!rdma_resolve_route(id, PATIENCE_MS));
	await(id, RDMA_CM_EVENT_ROUTE_RESOLVED);
	MUST(add_shared_qp(id));
	MUST(!rdma_connect(id, &(struct rdma_conn_param){ &grant, sizeof(grant), 1, 1 }));
	if (round % 3)
		await(id, RDMA_CM_EVENT_ESTABLISHED);
	if (round % 3 == 2) {
		MUST(!rdma_disconnect(id));
		await(id, RDMA_CM_EVENT_DISCONNECTED);
	}
	MUST(!ibv_dereg_mr(mr));
	free(bytes);
	rdma_destroy_ep(id);
	rdma_destroy_event_channel(channel);
}

static void *connect_often(void *unused)
{
	for (int round = 0; round < ROUNDS; round++)
		connect_once(round);
	return NULL;
}

static void *poll_all(void *unused)
{
	while (!is_finished)
		MUST(ibv_poll_cq(shared_cq, 1, &(struct ibv_wc){ 0 }) >= 0);
	return NULL;
}

TEST(threads_share_a_listener_a_pd_and_a_cq)
{
	pthread_t connectors[CONNECTORS], acceptors[ACCEPTORS], poller;

	listen_at(ip("127.0.0.1", 0));
	pd = ibv_alloc_pd(listener.id->verbs);
	shared_cq = ibv_create_cq(listener.id->verbs, CONNECTORS * ROUNDS, NULL, NULL, 0);
	start(&poller, 1, poll_all);
	start(acceptors, ACCEPTORS, accept_all);
	start(connectors, CONNECTORS, connect_often);
	finish(connectors, CONNECTORS);
	for (int i = 0; i < ACCEPTORS; i++)
		assert_ok(rdma_write_cm_event(listener.id, RDMA_CM_EVENT_USER, 0, 0));
	finish(acceptors, ACCEPTORS);
	is_finished = true;
	finish(&poller, 1);
	ck_assert_int_eq(established, CONNECTORS * ROUNDS * 2 / 3);
	/* These fail if anything still counts on them. */
	assert_ok(ibv_destroy_cq(shared_cq));
	assert_ok(ibv_dealloc_pd(pd));
}
