#include "rc_sim.h"

#include "harness.h"

enum { MAX_IN_FLIGHT = 8192 };

struct in_flight {
	struct rc_node *to;
	struct path from;
	size_t size;
	uint8_t bytes[PACKET_MAX_HEADERS + SIM_SEGMENT];
};

struct rc_node a, b;
struct rc_network network = { .drop_opcode = -1, .capacity = MAX_IN_FLIGHT / 2 };

static struct in_flight flight[MAX_IN_FLIGHT], reserved;
static unsigned head, tail;

static struct rc_node *node_of(struct qp *qp)
{
	return container_of(qp, struct rc_node, qp);
}

static void wake(struct qp *qp)
{
	node_of(qp)->is_awake = true;
}

static int reserve(struct endpoint *sender, struct outgoing *out)
{
	struct qp *qp = container_of(sender, struct qp, endpoint);

	if (tail - head >= network.capacity) {
		wake(qp);
		return -EAGAIN;
	}
	reserved.to = qp == &a.qp ? &b : &a;
	reserved.from = *out->to;
	path_reverse(&reserved.from, PEER_OTHER_HOST);
	reserved.size = out->size;
	out->room = (struct room){ reserved.bytes };
	return 0;
}

static void commit(struct endpoint *sender, const struct outgoing *out)
{
	network.sent[reserved.bytes[0]]++;
	if (network.observe)
		network.observe(out->packet);
	if (reserved.bytes[0] == network.drop_opcode) {
		network.drop_opcode = -1;
		return;
	}
	if (network.cut_paths >> container_of(sender, struct qp, endpoint)->path.local.raw[1] & 1 ||
	    sim_random(100) < network.loss)
		return;
	if (sim_random(100) < network.duplication)
		flight[tail++ % MAX_IN_FLIGHT] = reserved;
	flight[tail++ % MAX_IN_FLIGHT] = reserved;
	if (sim_random(100) < network.reordering) {
		struct in_flight *earlier =
			&flight[(head + sim_random(tail - head)) % MAX_IN_FLIGHT];

		flight[(tail - 1) % MAX_IN_FLIGHT] = *earlier;
		*earlier = reserved;
	}
}

static bool is_in_transit(struct endpoint *sender, uint32_t qpn, uint64_t psn)
{
	return network.is_stalled;
}

static void complete_send(struct qp *qp, const struct ibv_wc *wc)
{
	ck_assert_uint_lt(node_of(qp)->send_count, SIM_DEPTH);
	node_of(qp)->sends[node_of(qp)->send_count++] = *wc;
}

static void complete_recv(struct qp *qp, const struct ibv_wc *wc, bool solicited)
{
	ck_assert_uint_lt(node_of(qp)->recv_count, SIM_DEPTH);
	node_of(qp)->recvs[node_of(qp)->recv_count++] = *wc;
}

static void raise_event(struct qp *qp, enum ibv_event_type event)
{
	node_of(qp)->events |= 1U << event;
}

static void trace(struct qp *qp, enum ibv_qp_state old, enum ibv_wc_status cause)
{
	ck_assert_int_ne(qp->attr.qp_state, old);
}

static void start(struct rc_node *node)
{
	static const struct qp_ops ops = { wake,	complete_send, complete_recv,
					   raise_event, NULL,	       trace };
	static const struct carrier both[CARRIER_COUNT] = { { reserve, commit, is_in_transit },
							    { reserve, commit, is_in_transit } };
	enum {
		ALL = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ |
		      IBV_ACCESS_REMOTE_ATOMIC
	};
	struct ibv_qp_attr attr = { .qp_access_flags = ALL,
				    .rq_psn = 0xfffffd,
				    .sq_psn = 0xfffffd,
				    .max_rd_atomic = 4,
				    .max_dest_rd_atomic = 4,
				    .min_rnr_timer = 14,
				    .timeout = 20,
				    .retry_cnt = 7,
				    .rnr_retry = 7 };

	node->region = (struct region){ .key = SIM_KEY,
					.pd = node,
					.base = (uintptr_t)node->memory,
					.length = SIM_MEMORY,
					.access = ALL | ACCESS_FLUSH_GLOBAL };
	cwnd_init(&node->cwnd);
	table_insert(&node->regions, &node->region.by_index, key_index(SIM_KEY));
	node->qp =
		(struct qp){ .ops = &ops,
			     .endpoint.carriers = both,
			     .timers = &sim_timers,
			     .domain = { &node->regions, node },
			     .type = network.is_unreliable ? IBV_QPT_UC : IBV_QPT_RC,
			     .cwnd = network.is_link || network.is_unreliable ? NULL : &node->cwnd,
			     .segment_size = SIM_SEGMENT };
	ck_assert_int_eq(qp_init(&node->qp, &(struct ibv_qp_cap){ SIM_DEPTH, SIM_DEPTH, 2, 2, 0 }),
			 0);
	for (attr.qp_state = IBV_QPS_INIT; attr.qp_state <= IBV_QPS_RTS; attr.qp_state++)
		qp_modify(&node->qp, &attr, ~IBV_QP_ALT_PATH);
}

void rc_sim_connect(void)
{
	start(&a);
	start(&b);
}

static void serve(struct rc_node *node)
{
	if (node->is_awake) {
		node->is_awake = false;
		qp_transmit(&node->qp);
	}
}

/* A few at a time, as a receiver takes them in batches. */
static void deliver_some(void)
{
	for (unsigned count = 1 + sim_random(4); count && head != tail; count--) {
		struct in_flight arrived = flight[head++ % MAX_IN_FLIGHT];
		struct packet packet;

		ck_assert(packet_decode(&packet, arrived.bytes, arrived.size));
		qp_receive(&arrived.to->qp, &packet, &arrived.from);
	}
}

void rc_sim_run(uint64_t limit_ms)
{
	uint64_t limit_ns = sim_now_ns + limit_ms * NS_PER_MS;

	for (;;) {
		serve(&b);
		serve(&a);
		if (head != tail && !network.is_stalled && !network.is_late)
			deliver_some();
		else if ((!a.is_awake && !b.is_awake) || network.is_stalled || network.is_late)
			if (!sim_fire_next(limit_ns))
				return;
	}
}

struct ibv_send_wr *rc_sim_request(enum ibv_wr_opcode opcode, uint32_t offset, uint32_t length)
{
	static struct ibv_send_wr wr;
	static struct ibv_sge sge;

	sge = (struct ibv_sge){ offset, length, SIM_KEY };
	wr = (struct ibv_send_wr){ .wr_id = offset,
				   .sg_list = &sge,
				   .num_sge = 1,
				   .opcode = opcode,
				   .send_flags = IBV_SEND_SIGNALED,
				   .imm_data = offset };
	wr.wr.rdma.remote_addr = offset;
	wr.wr.rdma.rkey = SIM_KEY;
	if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD || opcode == IBV_WR_ATOMIC_CMP_AND_SWP) {
		wr.wr.atomic.compare_add = 1;
		wr.wr.atomic.rkey = SIM_KEY;
	}
	if (opcode == WR_FLUSH)
		qp_describe_flush(&wr, SIM_KEY, offset, length, FLUSH_GLOBAL, FLUSH_RANGE);
	return &wr;
}

void rc_sim_post_on(struct rc_node *node, const struct ibv_send_wr *wr)
{
	ck_assert_int_eq(qp_stage_send(&node->qp, 0, wr, NULL), 0);
	qp_post_staged(&node->qp, 1);
}

void rc_sim_post(const struct ibv_send_wr *wr)
{
	rc_sim_post_on(&a, wr);
}

void rc_sim_post_recv(uint32_t offset, uint32_t length)
{
	struct ibv_recv_wr wr = { .wr_id = offset,
				  .sg_list = &(struct ibv_sge){ offset, length, SIM_KEY },
				  .num_sge = 1 };

	ck_assert_int_eq(qp_post_recv(&b.qp, &wr), 0);
}
