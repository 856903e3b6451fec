/* The congestion window, needless resends, and how a QP answers CNPs and ECN marks. */
#include "harness.h"
#include "rc_sim.h"

enum { FOREVER_MS = 3600000 };

static void give_cnp(struct rc_node *node)
{
	ck_assert(qp_receive(&node->qp, &(struct packet){ OP_CNP, TRANSPORT_CNP }, &node->qp.path));
}

/* Unlike rc_sim_run(), this also moves the clock if no timer does. */
static void run_for_ms(unsigned ms)
{
	uint64_t end_ns = sim_now_ns + ms * NS_PER_MS;

	rc_sim_run(ms);
	sim_now_ns = end_ns;
}

/* The network takes no time, so only the pacer can keep this work from completing at once. */
static const struct {
	enum ibv_wr_opcode opcode;
	bool is_unreliable;
	struct rc_node *sender; /* of the data */
} flows[] = { { IBV_WR_RDMA_WRITE, false, &a },
	      { IBV_WR_RDMA_READ, false, &b },
	      { IBV_WR_RDMA_WRITE, true, &a } };

LOOP_TEST(cnps_slow_a_qp_to_ten_megabits_and_it_recovers_when_they_end, COUNT(flows))
{
	enum { MS = 100, BYTES_PER_MS = 1250, MESSAGES = 32 };
	struct rc_node *sender = flows[_i].sender;

	network.is_unreliable = flows[_i].is_unreliable;
	rc_sim_connect();
	give_cnp(sender);
	run_for_ms(1);
	for (int i = 0; i < MESSAGES; i++)
		rc_sim_post(rc_sim_request(flows[_i].opcode, 0, SIM_MEMORY));
	for (int ms = 0; ms < MS; ms++) {
		give_cnp(sender);
		run_for_ms(1);
	}
	ck_assert_uint_ge(sender->qp.sent_bytes, MS * BYTES_PER_MS * 9 / 10);
	ck_assert_uint_le(sender->qp.sent_bytes, MS * BYTES_PER_MS * 11 / 10);

	run_for_ms(250);
	ck_assert_uint_eq(a.send_count, MESSAGES);
	ck_assert_int_eq(a.sends[MESSAGES - 1].status, IBV_WC_SUCCESS);
	ck_assert_uint_eq(a.qp.resent, 0);
	ck_assert_msg(!sender->qp.pacer.bytes_per_ms && !sim_timers.first, "the limit is lifted");
}

TEST(a_burst_of_cnps_cuts_the_rate_once)
{
	uint64_t rate;

	rc_sim_connect();
	give_cnp(&a);
	rate = a.qp.pacer.bytes_per_ms;
	for (int i = 0; i < 10; i++)
		give_cnp(&a);
	ck_assert(rate && a.qp.pacer.bytes_per_ms == rate);
}

TEST(waiting_for_the_pacer_uses_up_no_retries)
{
	rc_sim_connect();
	a.qp.attr.timeout = 1;
	a.qp.attr.retry_cnt = 0;
	give_cnp(&a);
	run_for_ms(1);
	give_cnp(&a);
	a.qp.pacer.credit_bytes = -100000;
	rc_sim_post(rc_sim_request(IBV_WR_RDMA_WRITE, 0, 8));
	rc_sim_run(FOREVER_MS);
	ck_assert(a.send_count == 1 && a.sends[0].status == IBV_WC_SUCCESS);
}

TEST(marked_packets_get_one_cnp_in_fifty_microseconds)
{
	struct packet write = { OP_WRITE_ONLY };
	struct path marked = { .traffic_class = ECN_CONGESTION };

	rc_sim_connect();
	write.psn = b.qp.attr.rq_psn;
	for (int us = 0; us < 500; us += 10, sim_now_ns += 10 * NS_PER_US)
		qp_receive(&b.qp, &write, &marked);
	ck_assert_uint_eq(network.sent[0x81], 10);
}

/* The congestion window */

static void write_all_memory(int count)
{
	a.send_count = 0;
	for (int i = 0; i < count; i++)
		rc_sim_post(rc_sim_request(IBV_WR_RDMA_WRITE, 0, SIM_MEMORY));
	rc_sim_run(0);
}

TEST(the_cwnd_grows_to_2048_packets_but_only_while_it_is_used)
{
	rc_sim_connect();
	for (int i = 0; i < SIM_DEPTH; i++) {
		rc_sim_post(rc_sim_request(IBV_WR_RDMA_WRITE, 0, 8));
		rc_sim_run(0);
	}
	ck_assert_uint_eq(a.cwnd.limit, 16);
	write_all_memory(SIM_DEPTH);
	ck_assert_uint_eq(a.cwnd.limit, 2048);
}

static const struct {
	uint32_t limit, sent;
} bursts[] = { { 4, 4 }, { 5, 6 }, { 100, 128 }, { 130, 192 }, { 192, 192 } };

LOOP_TEST(a_burst_that_has_begun_is_completed, COUNT(bursts))
{
	rc_sim_connect();
	a.cwnd.limit = bursts[_i].limit;
	network.is_stalled = true;
	write_all_memory(1);
	ck_assert_uint_eq(a.cwnd.in_flight, bursts[_i].sent);
}

/* Needless resends */

static void send_with_peer_away_for(unsigned ms)
{
	a.send_count = 0;
	network.is_late = true;
	rc_sim_post(rc_sim_request(IBV_WR_RDMA_WRITE, 0, 8));
	run_for_ms(ms);
	network.is_late = false;
	rc_sim_run(FOREVER_MS);
	ck_assert_uint_eq(a.send_count, 1);
}

/* Between its pauses the peer answers at once, so the mean round trip stays tiny. */
static uint64_t resends_in_ten_pauses(void)
{
	uint64_t before = a.qp.resent;

	for (int pause = 0; pause < 10; pause++) {
		for (int i = 0; i < 100; i++)
			send_with_peer_away_for(0);
		send_with_peer_away_for(12);
	}
	return a.qp.resent - before;
}

TEST(a_peer_that_often_waits_for_a_core_causes_resends_only_at_first)
{
	rc_sim_connect();
	ck_assert_uint_gt(resends_in_ten_pauses(), 0);
	ck_assert_uint_eq(resends_in_ten_pauses(), 0);
}

TEST(real_losses_make_resends_prompt_again)
{
	uint64_t start_ns = 0;

	rc_sim_connect();
	resends_in_ten_pauses();
	for (int loss = 0; loss < 7; loss++) {
		for (int i = 0; i < 100; i++)
			send_with_peer_away_for(0);
		a.send_count = 0;
		network.drop_opcode = OP_WRITE_ONLY;
		rc_sim_post(rc_sim_request(IBV_WR_RDMA_WRITE, 0, 8));
		for (start_ns = sim_now_ns; !a.send_count;)
			run_for_ms(1);
	}
	ck_assert_uint_le(sim_now_ns - start_ns, 2 * NS_PER_MS);
}
