/* The RC transport under loss, delay and a peer that breaks the rules. */
#include "harness.h"
#include "rc_sim.h"

enum { FOREVER_MS = 3600000, AREA = 1024, OPERATIONS = 48 };

static void fill(uint8_t *bytes, size_t size)
{
	while (size--)
		*bytes++ = 1 + sim_random(255);
}

static void post(enum ibv_wr_opcode opcode, uint32_t offset, uint32_t length)
{
	rc_sim_post(rc_sim_request(opcode, offset, length));
}

static uint64_t word_at(const struct rc_node *node, size_t offset)
{
	uint64_t word;

	memcpy(&word, &node->memory[offset], sizeof(word));
	return word;
}

static bool takes_receive(enum ibv_wr_opcode opcode)
{
	return opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM ||
	       opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
}

/* Each operation has an area of its own; the additions all go to the word at 0. _i is the seed. */
LOOP_TEST(all_work_completes_once_and_in_order_on_a_bad_network, 200)
{
	enum ibv_wr_opcode opcodes[OPERATIONS];
	uint32_t lengths[OPERATIONS];
	unsigned additions = 0, receives = 0;

	sim_seed(_i);
	network.is_link = _i % 4 == 0;
	rc_sim_connect();
	network = (struct rc_network){ sim_random(25), sim_random(15), sim_random(15), -1,
				       2 + sim_random(100) };
	for (uint32_t i = 0, at = AREA; i < OPERATIONS; i++, at += AREA) {
		struct ibv_send_wr *wr;

		opcodes[i] = sim_random(8);
		lengths[i] = sim_random(4) ? sim_random(AREA) : SIM_SEGMENT * sim_random(3);
		if (opcodes[i] == IBV_WR_ATOMIC_CMP_AND_SWP)
			opcodes[i] = IBV_WR_ATOMIC_FETCH_AND_ADD, lengths[i] = 8;
		else if (opcodes[i] == IBV_WR_ATOMIC_FETCH_AND_ADD)
			opcodes[i] = WR_ATOMIC_WRITE, lengths[i] = 8;
		else if (opcodes[i] == IBV_WR_LOCAL_INV)
			opcodes[i] = WR_FLUSH;
		wr = rc_sim_request(opcodes[i], at, lengths[i]);
		if (opcodes[i] == IBV_WR_ATOMIC_FETCH_AND_ADD)
			wr->wr.atomic.remote_addr = 0;
		else if (opcodes[i] != WR_FLUSH)
			fill(&(opcodes[i] == IBV_WR_RDMA_READ ? &b : &a)->memory[at], lengths[i]);
		wr->send_flags |= sim_random(8) ? 0 : IBV_SEND_FENCE;
		rc_sim_post(wr);
		rc_sim_run(sim_random(2) * sim_random(10));
		if (takes_receive(opcodes[i]))
			rc_sim_post_recv(at, AREA);
	}
	rc_sim_run(FOREVER_MS);

	ck_assert_uint_eq(a.send_count, OPERATIONS);
	for (uint32_t i = 0, at = AREA; i < OPERATIONS; i++, at += AREA) {
		ck_assert_int_eq(a.sends[i].status, IBV_WC_SUCCESS);
		ck_assert_uint_eq(a.sends[i].wr_id, at);
		if (opcodes[i] == IBV_WR_ATOMIC_FETCH_AND_ADD)
			ck_assert_uint_eq(word_at(&a, at), additions++);
		else
			ck_assert_mem_eq(&a.memory[at], &b.memory[at], AREA);
		if (takes_receive(opcodes[i])) {
			ck_assert_uint_eq(b.recvs[receives].byte_len, lengths[i]);
			ck_assert_uint_eq(b.recvs[receives++].imm_data,
					  opcodes[i] == IBV_WR_SEND ? 0 : at);
		}
	}
	ck_assert_uint_eq(word_at(&b, 0), additions);
	ck_assert_uint_eq(b.recv_count, receives);
	ck_assert_msg(!sim_timers.first, "an idle QP has no timer");
	ck_assert_uint_eq(a.cwnd.in_flight, 0);
}

TEST(a_gap_is_repaired_by_a_nak_without_waiting)
{
	rc_sim_connect();
	network.drop_opcode = OP_WRITE_MIDDLE;
	post(IBV_WR_RDMA_WRITE, 0, 4 * SIM_SEGMENT);
	rc_sim_run(0);
	ck_assert_uint_eq(a.send_count, 1);
	ck_assert_uint_eq(network.sent[OP_WRITE_FIRST], 1);
}

TEST(a_read_with_a_gap_asks_only_for_the_rest)
{
	rc_sim_connect();
	network.drop_opcode = OP_READ_MIDDLE;
	post(IBV_WR_RDMA_READ, 0, 3 * SIM_SEGMENT);
	rc_sim_run(0);
	ck_assert_uint_eq(a.send_count, 1);
	ck_assert_uint_eq(network.sent[OP_READ_REQUEST], 2);
	ck_assert_uint_eq(network.sent[OP_READ_MIDDLE], 1);
}

LOOP_TEST(a_long_read_survives_loss_in_parts, 20)
{
	sim_seed(_i);
	rc_sim_connect();
	network.loss = _i;
	fill(b.memory, SIM_MEMORY);
	post(IBV_WR_RDMA_READ, 0, SIM_MEMORY - 1);
	post(IBV_WR_RDMA_READ, SIM_MEMORY - 1, 1);
	rc_sim_run(FOREVER_MS);
	ck_assert(a.send_count == 2 && a.sends[1].status == IBV_WC_SUCCESS);
	ck_assert(memcmp(a.memory, b.memory, SIM_MEMORY) == 0);
	ck_assert_uint_ge(network.sent[OP_READ_REQUEST], SIM_MEMORY / SIM_SEGMENT / 64 + 1);
}

TEST(one_whose_end_is_out_of_range_fails_before_any_part_lands)
{
	static const uint8_t zeros[SIM_MEMORY];
	struct ibv_send_wr *wr = rc_sim_request(IBV_WR_RDMA_READ, 0, SIM_MEMORY);

	rc_sim_connect();
	fill(b.memory, SIM_MEMORY);
	wr->wr.rdma.remote_addr = 1;
	rc_sim_post(wr);
	rc_sim_run(FOREVER_MS);
	ck_assert_int_eq(a.sends[0].status, IBV_WC_REM_ACCESS_ERR);
	ck_assert(memcmp(a.memory, zeros, SIM_MEMORY) == 0);
}

TEST(the_wait_follows_the_round_trip_of_packets_sent_once)
{
	struct round_trip trip;

	round_trip_init(&trip, true);
	for (uint64_t psn = 0; psn < 100; psn++) {
		round_trip_sent(&trip, &sim_timers, psn);
		sim_now_ns += 300 * NS_PER_MS;
		round_trip_acked(&trip, &sim_timers, psn + 1);
	}
	ck_assert(trip.wait_ns > 300 * NS_PER_MS && trip.wait_ns < 310 * NS_PER_MS);
	round_trip_sent(&trip, &sim_timers, 100);
	round_trip_went_back(&trip);
	round_trip_acked(&trip, &sim_timers, 101);
	ck_assert_uint_eq(trip.mean_ns, 300 * NS_PER_MS);
}

TEST(a_qp_whose_peer_is_silent_leaves_the_cwnd_to_others)
{
	rc_sim_connect();
	network.loss = 100;
	post(IBV_WR_RDMA_WRITE, 0, SIM_MEMORY);
	rc_sim_run(0);
	ck_assert_uint_eq(a.cwnd.in_flight, 16);
	rc_sim_run(5000);
	ck_assert(a.cwnd.in_flight == 0 && a.cwnd.limit == 8);
	ck_assert_uint_eq(network.sent[OP_WRITE_MIDDLE], 15);
}

TEST(silence_ends_in_an_error_after_the_timeout_and_its_retries)
{
	const uint64_t expected_ns = 4 * (UINT64_C(4096) << 18);

	rc_sim_connect();
	a.qp.attr.timeout = 18;
	a.qp.attr.retry_cnt = 3;
	network.loss = 100;
	post(IBV_WR_RDMA_WRITE, 0, 8);
	post(IBV_WR_RDMA_WRITE, 8, 8);
	rc_sim_run(FOREVER_MS);
	ck_assert_int_eq(a.sends[0].status, IBV_WC_RETRY_EXC_ERR);
	ck_assert_int_eq(a.sends[1].status, IBV_WC_WR_FLUSH_ERR);
	ck_assert_uint_ge(sim_now_ns, expected_ns);
	ck_assert_uint_le(sim_now_ns, expected_ns + expected_ns / 10);
}

static const struct {
	uint8_t timeout;
	unsigned wait_ms, least_tries;
} slow_starts[] = { { 14, 256, 8 }, { 14, 5000, 8 }, { 19, 1500, 60 }, { 19, 30000, 60 } };

LOOP_TEST(a_long_round_trip_does_not_use_up_the_retries, COUNT(slow_starts))
{
	rc_sim_connect();
	a.qp.attr.timeout = slow_starts[_i].timeout;
	a.qp.requester.trip.wait_ns = slow_starts[_i].wait_ms * NS_PER_MS;
	network.loss = 100;
	post(IBV_WR_RDMA_WRITE, 0, 8);
	rc_sim_run(FOREVER_MS);
	ck_assert_int_eq(a.sends[0].status, IBV_WC_RETRY_EXC_ERR);
	ck_assert_uint_ge(network.sent[OP_WRITE_ONLY], slow_starts[_i].least_tries);
}

TEST(no_timeout_runs_while_the_carrier_holds_the_packets)
{
	rc_sim_connect();
	a.qp.attr.timeout = 1;
	network.is_stalled = true;
	post(IBV_WR_RDMA_WRITE, 0, 8);
	rc_sim_run(FOREVER_MS);
	ck_assert_uint_eq(network.sent[OP_WRITE_ONLY], 1);
	network.is_stalled = false;
	rc_sim_run(0);
	ck_assert_uint_eq(a.send_count, 1);
	ck_assert_int_eq(a.sends[0].status, IBV_WC_SUCCESS);
}

static const struct {
	uint8_t code;
	uint64_t wait_us;
} rnr_waits[] = { { 0, 655360 }, { 1, 10 }, { 2, 20 }, { 3, 30 }, { 12, 640 }, { 31, 491520 } };

LOOP_TEST(an_unready_receiver_is_tried_as_often_and_as_slowly_as_agreed, COUNT(rnr_waits))
{
	rc_sim_connect();
	a.qp.attr.rnr_retry = 2;
	b.qp.attr.min_rnr_timer = rnr_waits[_i].code;
	post(IBV_WR_SEND, 0, 8);
	rc_sim_run(FOREVER_MS);
	ck_assert_int_eq(a.sends[0].status, IBV_WC_RNR_RETRY_EXC_ERR);
	ck_assert_uint_eq(network.sent[OP_SEND_ONLY], 3);
	ck_assert_uint_eq(sim_now_ns, 2 * rnr_waits[_i].wait_us * NS_PER_US);
}

TEST(rd_atomics_keep_to_their_depth_and_a_fence_waits_for_them)
{
	struct ibv_send_wr *fenced;

	rc_sim_connect();
	network.is_stalled = true;
	for (int i = 0; i < 2; i++)
		post(IBV_WR_RDMA_READ, 0, 8);
	fenced = rc_sim_request(IBV_WR_RDMA_WRITE, 0, 8);
	fenced->send_flags |= IBV_SEND_FENCE;
	rc_sim_post(fenced);
	rc_sim_run(0);
	ck_assert_uint_eq(network.sent[OP_WRITE_ONLY], 0);
	network.is_stalled = false;
	rc_sim_run(0);
	ck_assert_uint_eq(a.send_count, 3);

	network.is_stalled = true;
	for (int i = 0; i < 9; i++)
		post(IBV_WR_RDMA_READ, 0, 8);
	rc_sim_run(0);
	ck_assert_uint_eq(network.sent[OP_READ_REQUEST], 2 + 4);
}

TEST(an_error_falls_on_its_own_request_even_behind_a_slow_read)
{
	struct ibv_send_wr *bad;

	rc_sim_connect();
	network.capacity = 2;
	post(IBV_WR_RDMA_READ, 0, 20 * SIM_SEGMENT);
	bad = rc_sim_request(IBV_WR_RDMA_WRITE, 0, 8);
	bad->wr.rdma.rkey++;
	rc_sim_post(bad);
	post(IBV_WR_RDMA_WRITE, 0, 8);
	rc_sim_run(FOREVER_MS);
	ck_assert_int_eq(a.sends[0].status, IBV_WC_SUCCESS);
	ck_assert_int_eq(a.sends[1].status, IBV_WC_REM_ACCESS_ERR);
	ck_assert_int_eq(a.sends[2].status, IBV_WC_WR_FLUSH_ERR);
	ck_assert_uint_eq(b.events, 1U << IBV_EVENT_QP_ACCESS_ERR);
}

TEST(a_repeated_atomic_write_is_answered_but_does_not_undo_a_later_write)
{
	rc_sim_connect();
	network.drop_opcode = OP_READ_ONLY;
	fill(a.memory, 8);
	post(WR_ATOMIC_WRITE, 0, 8);
	rc_sim_run(0);
	ck_assert(a.send_count == 0 && word_at(&b, 0) == word_at(&a, 0));
	memset(b.memory, 0, 8);
	rc_sim_run(FOREVER_MS);
	ck_assert(a.send_count == 1 && a.sends[0].status == IBV_WC_SUCCESS);
	ck_assert_uint_eq(word_at(&b, 0), 0);
}

enum { BAD_KEY = SIM_KEY + 1, LONG = 3 * SIM_SEGMENT, NO_EVENT = -1 };

/* The responder reports an error in the receive that the request used, or else in an event. */
static const struct {
	enum ibv_wr_opcode opcode;
	uint32_t length, rkey, recv_offset, recv_length;
	enum ibv_wc_status sender, receiver;
	int event;
} error_classes[] = {
	{ IBV_WR_SEND, 9, 0, 0, 8, IBV_WC_REM_INV_REQ_ERR, IBV_WC_LOC_LEN_ERR, NO_EVENT },
	{ IBV_WR_SEND, LONG, 0, 0, LONG - 1, IBV_WC_REM_INV_REQ_ERR, IBV_WC_LOC_LEN_ERR, NO_EVENT },
	{ IBV_WR_SEND, 8, 0, SIM_MEMORY, 8, IBV_WC_REM_OP_ERR, IBV_WC_LOC_PROT_ERR, NO_EVENT },
	{ IBV_WR_SEND_WITH_INV, 8, 0, 0, 8, IBV_WC_REM_ACCESS_ERR, IBV_WC_MW_BIND_ERR, NO_EVENT },
	{ IBV_WR_RDMA_WRITE_WITH_IMM, 8, BAD_KEY, 0, 0, IBV_WC_REM_ACCESS_ERR,
	  IBV_WC_LOC_ACCESS_ERR, NO_EVENT },
	/* The first packet of a long WRITE does not say that immediate data will follow. */
	{ IBV_WR_RDMA_WRITE_WITH_IMM, LONG, BAD_KEY, 0, 0, IBV_WC_REM_ACCESS_ERR,
	  IBV_WC_WR_FLUSH_ERR, IBV_EVENT_QP_ACCESS_ERR },
	{ IBV_WR_RDMA_READ, 8, BAD_KEY, 0, 0, IBV_WC_REM_ACCESS_ERR, IBV_WC_WR_FLUSH_ERR,
	  IBV_EVENT_QP_ACCESS_ERR },
};

LOOP_TEST(each_end_learns_of_an_error_once_and_by_its_class, COUNT(error_classes))
{
	__typeof__(error_classes[0]) row = error_classes[_i];
	struct ibv_send_wr *wr = rc_sim_request(row.opcode, 0, row.length);

	rc_sim_connect();
	rc_sim_post_recv(row.recv_offset, row.recv_length);
	rc_sim_post_recv(0, AREA);
	wr->wr.rdma.rkey = row.rkey;
	rc_sim_post(wr);
	rc_sim_run(FOREVER_MS);
	ck_assert_int_eq(a.sends[0].status, row.sender);
	ck_assert_int_eq(b.recvs[0].status, row.receiver);
	ck_assert_int_eq(b.recvs[1].status, IBV_WC_WR_FLUSH_ERR);
	ck_assert_uint_eq(b.events, row.event == NO_EVENT ? 0 : 1U << row.event);
	ck_assert(a.qp.attr.qp_state == IBV_QPS_ERR && b.qp.attr.qp_state == IBV_QPS_ERR);
}

TEST(a_request_that_interrupts_a_send_fails_the_receive_in_use)
{
	struct packet first = { OP_SEND_FIRST, .length = SIM_SEGMENT, .payload = a.memory };

	rc_sim_connect();
	rc_sim_post_recv(0, AREA);
	for (first.psn = b.qp.attr.rq_psn; first.psn < b.qp.attr.rq_psn + 2; first.psn++)
		qp_receive(&b.qp, &first, &b.qp.path);
	rc_sim_run(0);
	ck_assert_int_eq(b.recvs[0].status, IBV_WC_REM_INV_REQ_ERR);
	ck_assert(b.qp.attr.qp_state == IBV_QPS_ERR && !b.events);
}

static const struct packet rogue_requests[] = {
	{ OP_SEND_LAST, .length = 8 },	/* of no message */
	{ OP_SEND_FIRST, .length = 8 }, /* not a whole segment */
	{ OP_SEND_ONLY, .length = SIM_SEGMENT + 4 },
	{ OP_WRITE_ONLY, .rkey = SIM_KEY, .dma_length = 4, .length = 8 }, /* more than it said */
	{ OP_WRITE_ONLY, .rkey = SIM_KEY, .dma_length = 12, .length = 8 },
	{ OP_WRITE_FIRST, .rkey = SIM_KEY, .dma_length = 8, .length = SIM_SEGMENT },
	{ OP_WRITE_FIRST, .rkey = SIM_KEY, .dma_length = SIM_MEMORY + 1, .length = SIM_SEGMENT },
	{ OP_WRITE_ONLY, .rkey = SIM_KEY, .address = UINT64_MAX - 3, .dma_length = 8, .length = 8 },
	{ OP_READ_REQUEST, .rkey = SIM_KEY, .dma_length = UINT32_MAX },
	{ OP_FETCH_ADD, .rkey = SIM_KEY, .address = 4, .swap_add = 1 },
	{ OP_ATOMIC_WRITE, .rkey = SIM_KEY, .address = 4, .dma_length = 8, .length = 8 },
	{ OP_ATOMIC_WRITE, .rkey = SIM_KEY, .dma_length = 8, .length = 4 },
	{ OP_ATOMIC_WRITE, .rkey = SIM_KEY, .dma_length = 16, .length = 8 },
	{ OP_ATOMIC_WRITE, .rkey = SIM_KEY, .address = SIM_MEMORY, .dma_length = 8, .length = 8 },
	{ OP_FLUSH, .rkey = SIM_KEY },
	{ OP_FLUSH, .rkey = SIM_KEY, .placement = FLUSH_GLOBAL, .selectivity = 2 },
	{ OP_FLUSH, .rkey = SIM_KEY + 1, .placement = FLUSH_GLOBAL, .selectivity = FLUSH_MR },
};

LOOP_TEST(a_request_that_breaks_the_rules_ends_the_qp_and_writes_nothing, COUNT(rogue_requests))
{
	static const uint8_t zeros[SIM_MEMORY];
	struct packet packet = rogue_requests[_i];

	rc_sim_connect();
	rc_sim_post_recv(0, AREA);
	fill(a.memory, AREA);
	packet.psn = b.qp.attr.rq_psn;
	packet.payload = a.memory;
	qp_receive(&b.qp, &packet, &b.qp.path);
	rc_sim_run(0);
	ck_assert_int_eq(b.qp.attr.qp_state, IBV_QPS_ERR);
	ck_assert(memcmp(b.memory, zeros, SIM_MEMORY) == 0);
}

static const struct {
	enum ibv_wr_opcode request;
	struct packet response;
} rogue_responses[] = {
	{ IBV_WR_RDMA_READ, { OP_READ_ONLY, .length = 16 } },
	{ IBV_WR_RDMA_READ, { OP_ATOMIC_ACK, .original = 1 } },
	{ IBV_WR_RDMA_WRITE, { OP_READ_ONLY, .length = 8 } },
	{ WR_ATOMIC_WRITE, { OP_READ_ONLY, .length = 8 } },
	{ WR_FLUSH, { OP_ATOMIC_ACK, .original = 1 } },
};

LOOP_TEST(so_does_such_a_response, COUNT(rogue_responses))
{
	struct packet packet = rogue_responses[_i].response;

	rc_sim_connect();
	network.is_stalled = true;
	post(rogue_responses[_i].request, 0, 8);
	rc_sim_run(0);
	fill(b.memory, AREA);
	packet.payload = b.memory;
	packet.psn = a.qp.attr.sq_psn + 1;
	ck_assert_msg(!qp_receive(&a.qp, &packet, &a.qp.path), "an answer to nothing is dropped");
	packet.psn--;
	qp_receive(&a.qp, &packet, &a.qp.path);
	ck_assert_int_eq(a.sends[0].status, IBV_WC_BAD_RESP_ERR);
	ck_assert_uint_eq(word_at(&a, 0) | word_at(&a, 8), 0);
}
