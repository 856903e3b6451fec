/* The order in which QPs send: their turns at a cwnd, and the stages of a READ's responses. */
#include "harness.h"
#include "rc_sim.h"

static struct cwnd_share *woken;

static void note_turn(struct cwnd_share *share)
{
	woken = share;
}

TEST(senders_take_turns_at_a_cwnd_that_one_overflow_halves_once)
{
	struct cwnd cwnd;
	struct cwnd_share first = { &cwnd, .wake = note_turn }, second = first;

	cwnd_init(&cwnd);
	for (uint32_t in_flight = 16; in_flight < 128; in_flight *= 2) {
		cwnd_charge(&first, in_flight);
		cwnd_acked(&first, in_flight);
	}
	cwnd_charge(&first, 128);
	ck_assert(!cwnd_has_room(&second, 0));
	cwnd_end_turn(&second, CWND_OTHER);
	cwnd_end_turn(&first, CWND_OTHER);
	cwnd_charge(&first, 120);
	ck_assert(woken == &second && cwnd_has_room(&second, 7) && !cwnd_has_room(&first, 0));
	cwnd_lost(&first);
	cwnd_lost(&second);
	ck_assert_uint_eq(cwnd.limit, 64);
}

TEST(a_write_first_queues_behind_the_last_one_that_is_still_waiting)
{
	struct cwnd cwnd;
	struct cwnd_share shares[5];
	static const int order[] = { 0, 1, 3, 4 };

	cwnd_init(&cwnd);
	for (size_t i = 0; i < COUNT(shares); i++)
		shares[i] = (struct cwnd_share){ &cwnd, .wake = note_turn };
	cwnd_end_turn(&shares[0], CWND_WRITE_FIRST);
	cwnd_end_turn(&shares[3], CWND_OTHER);
	cwnd_end_turn(&shares[1], CWND_WRITE_FIRST);
	cwnd_end_turn(&shares[2], CWND_WRITE_FIRST);
	cwnd_end_turn(&shares[2], CWND_NOTHING);
	cwnd_end_turn(&shares[4], CWND_WRITE_FIRST);
	for (size_t i = 0; i < COUNT(order); i++) {
		ck_assert_ptr_eq(woken, &shares[order[i]]);
		cwnd_end_turn(woken, CWND_NOTHING);
	}
	ck_assert(list_is_empty(&cwnd.waiters));
}

/* WRITEs */

/* A letter for each packet of a WRITE, which is a capital if the packet asks for an ACK. */
static char letters[256];

static void note_letter(const struct packet *packet)
{
	static const char *const pairs[UINT8_MAX + 1] = { [OP_WRITE_FIRST] = "fF",
							  [OP_WRITE_MIDDLE] = "mM",
							  [OP_WRITE_LAST] = "lL",
							  [OP_WRITE_ONLY] = "oO" };

	if (pairs[packet->opcode])
		letters[strlen(letters)] = pairs[packet->opcode][packet->ack_request];
}

static void post_writes(struct rc_node *node, int count, int packets)
{
	while (count--)
		rc_sim_post_on(node, rc_sim_request(IBV_WR_RDMA_WRITE, 0, packets * SIM_SEGMENT));
}

/* Both QPs then use that cwnd, and nothing is acknowledged until run_to_the_end(). */
static void fill_the_cwnd_of_a(void)
{
	rc_sim_connect();
	b.qp.requester.share.cwnd = &a.cwnd;
	network.is_stalled = true;
	post_writes(&a, 4, 4);
	rc_sim_run(0);
	ck_assert_uint_eq(a.cwnd.in_flight, a.cwnd.limit);
	network.observe = note_letter;
}

static void run_to_the_end(void)
{
	rc_sim_run(0);
	network.is_stalled = false;
	rc_sim_run(0);
	ck_assert_uint_eq(a.cwnd.in_flight, 0);
}

/* A QP may wait long for its next turn, so each turn ends by asking for an ACK. */
TEST(qps_that_wait_for_one_cwnd_send_their_first_packets_together)
{
	fill_the_cwnd_of_a();
	post_writes(&a, 3, 4);
	post_writes(&b, 3, 4);
	run_to_the_end();
	ck_assert_str_eq(letters, "FfmmLmmL"
				  "FfmmLmmL"
				  "FfmmLmmL");
}

/* Otherwise the QP with the WRITEs would get only one message for each full turn of the other. */
TEST(a_write_does_not_give_way_to_packets_that_cannot_join_it)
{
	fill_the_cwnd_of_a();
	post_writes(&a, 2, 2);
	rc_sim_run(0);
	post_writes(&b, 2, 1);
	run_to_the_end();
	ck_assert_str_eq(letters, "fLfLOO");
}

/* READs. The test gives b several requests before b may transmit, as a batch of datagrams does. */

enum { READ_PACKETS = 4, READ_BYTES = READ_PACKETS * SIM_SEGMENT };

static void give_request(struct packet request)
{
	request.psn = b.qp.responder.expected_psn;
	request.rkey = SIM_KEY;
	qp_receive(&b.qp, &request, &b.qp.path);
}

static void give_read(void)
{
	give_request((struct packet){ OP_READ_REQUEST, .dma_length = READ_BYTES });
}

static void give_write(void)
{
	give_request((struct packet){ OP_WRITE_ONLY, .address = READ_BYTES - 1, .dma_length = 1,
				      .length = 1, .payload = (const uint8_t *)"x" });
}

static void assert_memory_is_unwritten(const struct packet *packet)
{
	ck_assert_uint_eq(b.memory[READ_BYTES - 1], 0);
}

TEST(a_read_is_answered_in_full_before_a_later_write_runs)
{
	rc_sim_connect();
	network.observe = assert_memory_is_unwritten;
	give_read();
	give_write();
	ck_assert_uint_eq(network.sent[OP_READ_LAST], 1);
	ck_assert_uint_eq(b.memory[READ_BYTES - 1], 'x');
}

TEST(a_read_that_fails_late_stops_a_later_write)
{
	rc_sim_connect();
	give_read();
	b.region.access &= ~IBV_ACCESS_REMOTE_READ;
	give_write();
	ck_assert_int_eq(b.qp.attr.qp_state, IBV_QPS_ERR);
	ck_assert_uint_eq(b.memory[READ_BYTES - 1], 0);
}

TEST(reads_that_wait_for_their_stages_never_fill_the_queue)
{
	rc_sim_connect();
	for (int i = 0; i < MAX_FETCHES + 1; i++)
		give_read();
	rc_sim_run(0);
	ck_assert_uint_eq(network.sent[OP_READ_LAST], MAX_FETCHES + 1);
	ck_assert_uint_eq(network.sent[OP_ACK], 0);
}
