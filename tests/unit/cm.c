/* The CM beyond its table: timers, matching, and what its messages say. */
#include "cm_sim.h"
#include "harness.h"
#include "wire/bytes.h"

static const struct {
	enum cm_state state;
	uint64_t total_ms;
} deadlines[] = {
	{ CM_REQ_SENT, 98304 },					    /* 16 x (2 x 1024 + 4096) */
	{ CM_DREQ_SENT, 98304 },      { CM_REP_SENT, 65536 },	    /* 16 x 4096 */
	{ CM_SIDR_REQ_SENT, 65536 },  { CM_MRA_REQ_RCVD, 1081344 }, /* 16 x (65536 + 2048) */
	{ CM_MRA_REP_RCVD, 1081344 }, { CM_TIMEWAIT, 2048 },
};

LOOP_TEST(waits_end_when_those_of_linux_do, COUNT(deadlines))
{
	cm_sim_reach(deadlines[_i].state);
	cm_sim_input(CM_TIMEOUT);
	ck_assert_uint_eq(sim_now_ns, deadlines[_i].total_ms * NS_PER_MS);
}

TEST(a_request_is_repeated_early_and_unchanged_then_ever_more_slowly)
{
	cm_sim_reach(CM_IDLE);
	cm_sim_input(CM_CONNECT);
	cm_sim_input(CM_TIMEOUT);
	ck_assert_uint_le(sim.sent_ns[1], 250 * NS_PER_MS);
	ck_assert_uint_ge(sim.sent_count, 16);
	ck_assert_uint_eq(sim.sent_ns[15] - sim.sent_ns[14], 6144 * NS_PER_MS);
	ck_assert_uint_eq(sim.sent[15].transaction, sim.sent[0].transaction);
	ck_assert_uint_eq(sim.sent[15].local_id, conn->local.id);
}

LOOP_TEST(an_mra_does_not_slow_the_repeats, 2)
{
	cm_sim_reach(_i ? CM_MRA_REP_RCVD : CM_MRA_REQ_RCVD);
	sim_fire_next(TIMER_NEVER);
	ck_assert_int_eq(sim.sent[0].attribute, _i ? MAD_REP : MAD_REQ);
	ck_assert_uint_le(sim.sent_ns[0], 250 * NS_PER_MS);
	ck_assert(cm_sim_deliver(cm_sim_message(_i ? CM_RX_MRA_REP : CM_RX_MRA_REQ)));
}

TEST(answers_carry_the_transaction_of_their_request)
{
	cm_sim_reach(CM_REQ_RCVD);
	cm_sim_input(CM_ACCEPT);
	cm_sim_input(CM_RX_DREQ);
	cm_sim_input(CM_DISCONNECT);
	ck_assert_uint_eq(sim.sent[0].transaction, cm_sim_message(CM_RX_REQ).transaction);
	ck_assert_uint_eq(sim.sent[1].transaction, cm_sim_message(CM_RX_DREQ).transaction);
	ck_assert_uint_eq(sim.sent[1].remote_id, PEER_ID);
}

static const struct {
	enum cm_state state;
	uint32_t status;
	enum mad_subject subject;
} farewells[] = {
	{ CM_REQ_SENT, 4, MAD_ABOUT_OTHER },
	{ CM_REQ_RCVD, 28, MAD_ABOUT_REQ },
	{ CM_REP_RCVD, 28, MAD_ABOUT_REP },
	{ CM_REP_SENT, 28, MAD_ABOUT_OTHER },
	{ CM_SIDR_REQ_RCVD, 2 },
};

LOOP_TEST(closing_in_a_handshake_gives_the_reason_once, COUNT(farewells))
{
	cm_sim_reach(farewells[_i].state);
	cm_close(conn);
	ck_assert(!sim_fire_next(TIMER_NEVER));
	ck_assert_uint_eq(sim.sent_count, 1);
	ck_assert_uint_eq(sim.sent[0].status, farewells[_i].status);
	ck_assert_uint_eq(sim.sent[0].subject, farewells[_i].subject);
	ck_assert_uint_eq(get_be(sim.sent[0].ari, 8), farewells[_i].status == 4 ? OUR_GUID : 0);
}

TEST(a_withdrawal_is_matched_by_guid_and_id)
{
	struct mad rej = { MAD_REJ, .local_id = PEER_ID, .status = REJ_TIMEOUT,
			   .subject = MAD_ABOUT_OTHER };

	cm_sim_reach(CM_REP_SENT);
	cm_sim_deliver(rej);
	ck_assert_int_eq(conn->state, CM_REP_SENT);
	put_be(rej.ari, 8, PEER_GUID);
	cm_sim_deliver(rej);
	ck_assert_int_eq(sim.event, CM_EVENT_REJECTED);
	ck_assert_uint_eq(sim.status, 4);
}

static const struct {
	enum cm_admission verdict;
	uint32_t reason, sidr_status;
} refusals[] = { { CM_NO_LISTENER, 8, 1 },
		 { CM_BAD_PATH, 12, 2 },
		 { CM_BAD_MTU, 26, 2 },
		 { CM_REFUSED, 28, 2 } };

LOOP_TEST(a_request_that_is_turned_away_is_told_why, COUNT(refusals))
{
	cm_sim_reach(CM_IDLE);
	sim.verdict = refusals[_i].verdict;
	cm_sim_input(CM_RX_REQ);
	cm_sim_input(CM_RX_SIDR_REQ);
	ck_assert_uint_eq(sim.sent[0].status, refusals[_i].reason);
	ck_assert_uint_eq(sim.sent[0].remote_id, PEER_ID);
	ck_assert_uint_eq(sim.sent[1].status, refusals[_i].sidr_status);
	ck_assert_uint_eq(sim.sent[1].remote_id, PEER_ID);
}

TEST(a_request_for_reliable_datagrams_gets_reason_9)
{
	struct mad req = cm_sim_message(CM_RX_REQ);

	cm_sim_reach(CM_IDLE);
	req.transport = MAD_RD;
	cm_sim_deliver(req);
	ck_assert_int_eq(sim.sent[0].attribute, MAD_REJ);
	ck_assert_uint_eq(sim.sent[0].status, 9);
	ck_assert_uint_eq(sim.event_count, 0);
}

static void assert_stale(enum mad_subject subject)
{
	ck_assert_uint_eq(sim.sent[0].status, 10);
	ck_assert_uint_eq(sim.sent[0].subject, subject);
	ck_assert_int_eq(sim.sent[1].attribute, MAD_DREQ);
	ck_assert_uint_eq(sim.sent[1].qpn, PEER_QPN);
	ck_assert_int_eq(conn->state, CM_DREQ_SENT);
}

TEST(a_request_from_a_connected_qp_ends_the_older_connection)
{
	struct mad req = cm_sim_message(CM_RX_REQ);

	cm_sim_reach(CM_ESTABLISHED);
	req.local_id++;
	cm_sim_deliver(req);
	assert_stale(MAD_ABOUT_REQ);
}

TEST(so_does_a_reply_and_its_request_goes_on)
{
	struct cm_conn *second = &sim.conns[1];
	struct mad rep;

	cm_sim_reach(CM_ESTABLISHED);
	cm_open(&sim.cm, second, &sim.peer);
	cm_call(second, CM_CONNECT, (struct mad[]){ cm_sim_message(CM_RX_REQ) });
	cm_sim_forget();
	rep = cm_sim_message(CM_RX_REP);
	rep.remote_id = second->local.id;
	cm_sim_deliver(rep);
	ck_assert_msg(sim.sent_count == 0, "a reply with an id that is live is dropped");
	rep.local_id++;
	cm_sim_deliver(rep);
	assert_stale(MAD_ABOUT_REP);
	ck_assert_int_eq(second->state, CM_REQ_SENT);
}

TEST(a_request_repeated_in_timewait_is_a_new_one)
{
	cm_sim_reach(CM_TIMEWAIT);
	cm_sim_input(CM_RX_REQ);
	ck_assert_int_eq(sim.conns[1].state, CM_REQ_RCVD);
}

TEST(a_dreq_for_another_qp_is_dropped)
{
	struct mad dreq;

	cm_sim_reach(CM_ESTABLISHED);
	dreq = cm_sim_message(CM_RX_DREQ);
	dreq.qpn++;
	ck_assert(!cm_sim_deliver(dreq));
	ck_assert_int_eq(conn->state, CM_ESTABLISHED);
}

LOOP_TEST(no_message_from_a_third_party_changes_a_connection, CM_STATE_COUNT)
{
	cm_sim_reach(_i);
	sim.verdict = CM_BUSY;
	sim.peer.peer++;
	for (enum cm_input input = 0; input < CM_TIMEOUT; input++) {
		struct mad mad = cm_sim_message(input);

		cm_sim_deliver(mad);
		mad.local_id++;
		cm_sim_deliver(mad);
	}
	ck_assert_int_eq(conn->state, _i);
	ck_assert_uint_eq(sim.event_count, 0);
}

TEST(a_deadline_takes_the_place_of_the_retries_and_no_mra_moves_it)
{
	cm_sim_reach(CM_IDLE);
	cm_set_limits(conn, (struct cm_limits){ .connect_ms = 1500 });
	cm_sim_input(CM_CONNECT);
	cm_sim_input(CM_RX_MRA_REQ);
	cm_sim_input(CM_TIMEOUT);
	ck_assert_int_eq(sim.event, CM_EVENT_UNANSWERED);
	ck_assert_uint_eq(sim_now_ns, 1500 * NS_PER_MS);
}

static void keep_alive_within(uint32_t limit_ms)
{
	cm_sim_reach(CM_ESTABLISHED);
	conn->path.peer = sim.peer.peer = PEER_OTHER_HOST;
	cm_set_limits(conn, (struct cm_limits){ .keepalive_ms = limit_ms });
}

TEST(a_silent_host_ends_a_connection_within_the_keepalive)
{
	keep_alive_within(30000);
	cm_sim_input(CM_TIMEOUT);
	ck_assert_int_eq(sim.event, CM_EVENT_DISCONNECT_UNANSWERED);
	ck_assert_int_eq(conn->state, CM_TIMEWAIT);
	ck_assert(sim_now_ns > 25 * NS_PER_S && sim_now_ns < 30 * NS_PER_S);
	ck_assert_msg(sim.sent[0].local_id != conn->local.id, "a probe must not disconnect");
	ck_assert_uint_eq(sim.sent[sim.sent_count - 1].local_id, conn->local.id);
}

TEST(without_a_limit_a_silent_host_is_probed_for_ever)
{
	keep_alive_within(0);
	for (int i = 0; i < 1000; i++) {
		cm_sim_forget();
		ck_assert(sim_fire_next(TIMER_NEVER));
		ck_assert(sim.sent_count == 1 && sim.sent[0].local_id != conn->local.id);
	}
	ck_assert_int_eq(conn->state, CM_ESTABLISHED);
	ck_assert_uint_eq(sim_now_ns, 1000 * (15 * NS_PER_S));
}

/* This is how Linux answers a DREQ that matches nothing. */
TEST(a_host_that_answers_keeps_it)
{
	keep_alive_within(30000);
	for (int i = 0; i < 100; i++) {
		cm_sim_forget();
		ck_assert(sim_fire_next(TIMER_NEVER));
		cm_sim_deliver((struct mad){ MAD_DREP, .local_id = sim.sent[0].remote_id,
					     .remote_id = sim.sent[0].local_id });
	}
	ck_assert_int_eq(conn->state, CM_ESTABLISHED);
	ck_assert_uint_eq(sim_now_ns, 100 * (15 * NS_PER_S));
}

/* Our CM's own probe is turned round, so that it plays both ends. */
LOOP_TEST(our_answer_to_a_probe_says_whether_the_connection_is_there, 2)
{
	struct mad probe, answer;
	uint32_t probe_id;

	keep_alive_within(0);
	sim_fire_next(TIMER_NEVER);
	probe = sim.sent[0];
	probe_id = probe.local_id;
	probe.local_id = PEER_ID ^ probe_id ^ conn->local.id;
	probe.remote_id = conn->local.id + _i;
	cm_sim_deliver(probe);
	answer = sim.sent[1];
	answer.local_id = PEER_ID;
	answer.remote_id = probe_id;
	cm_sim_deliver(answer);
	ck_assert_int_eq(sim.event, _i ? CM_EVENT_DISCONNECTED : CM_EVENT_NONE);
}

TEST(ids_wrap_within_their_slot_and_skip_those_in_use)
{
	cm_sim_reach(CM_IDLE);
	sim.cm.next_id = 0x005fffff;
	for (int i = 0; i < 3; i++) {
		cm_open(&sim.cm, &sim.conns[1], &sim.peer);
		cm_close(&sim.conns[1]);
	}
	ck_assert_uint_eq(conn->local.id, 0x00500001);
	ck_assert_uint_eq(sim.conns[1].local.id, 0x00500002);
}
