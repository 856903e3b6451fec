/* LAP and APR, with the test as a peer on another host. */
#include "cm/keepalive.h"
#include "cm_sim.h"
#include "harness.h"

/* Longer than a LAP is retransmitted for, and shorter than the wait for a keepalive probe. */
#define A_WHILE_NS (10 * NS_PER_S)

static void reach_on_wire(enum cm_state state)
{
	sim.is_on_wire = true;
	cm_sim_reach(state);
}

static bool is_network(const struct path *path, uint8_t network)
{
	return path_same_ends(path, (struct path[]){ cm_sim_path(network) });
}

static const struct mad *last_sent(void)
{
	ck_assert_uint_gt(sim.sent_count, 0);
	return &sim.sent[sim.sent_count - 1];
}

static struct mad answer(enum apr_status status)
{
	struct mad apr = cm_sim_message(CM_RX_APR);

	apr.transaction = last_sent()->transaction;
	apr.status = status;
	return apr;
}

/* As urcm sends it. */
static struct mad numbered_lap(uint32_t number, uint8_t primary, uint8_t alternate)
{
	struct mad lap = cm_sim_message(CM_RX_LAP);
	struct mad_path path = cm_sim_peers_path(primary);

	lap.transaction = number;
	lap.alternate = cm_sim_peers_path(alternate);
	memcpy(lap.private_data, "urcm primary", sizeof("urcm primary"));
	memcpy(&lap.private_data[16], &path.local_gid, 16);
	memcpy(&lap.private_data[32], &path.remote_gid, 16);
	return lap;
}

TEST(a_path_is_loaded_only_by_the_apr_for_its_lap)
{
	struct mad apr;

	reach_on_wire(CM_ESTABLISHED);
	cm_sim_input(CM_LOAD_PATH);
	ck_assert_uint_eq(last_sent()->qpn, PEER_QPN);
	cm_sim_input(CM_RX_APR);
	ck_assert_uint_eq(sim.loads, 0);
	apr = answer(APR_SUCCESS);
	cm_sim_deliver(apr);
	cm_sim_deliver(apr);
	ck_assert(sim.loads == 1 && sim.is_peer_ready && is_network(&sim.alternate, 1));
	ck_assert(!sim_fire_next(A_WHILE_NS));
}

LOOP_TEST(a_lap_that_is_refused_or_ignored_leaves_the_connection_as_it_was, 2)
{
	reach_on_wire(CM_ESTABLISHED);
	cm_sim_input(CM_LOAD_PATH);
	if (_i)
		cm_sim_deliver(answer(APR_UNSUPPORTED));
	while (sim_fire_next(A_WHILE_NS))
		continue;
	ck_assert_uint_eq(sim.sent_count, _i ? 1 : 7);
	ck_assert(sim.refusals == 1 && sim.loads == 0 && conn->state == CM_ESTABLISHED);
}

TEST(a_bad_lap_is_answered_with_the_reason)
{
	struct mad lap;

	reach_on_wire(CM_ESTABLISHED);
	lap = cm_sim_message(CM_RX_LAP);
	lap.qpn++;
	cm_sim_deliver(lap);
	ck_assert_uint_eq(last_sent()->status, 6);
	cm_sim_deliver(numbered_lap(2, 0, 0));
	ck_assert_uint_eq(last_sent()->status, 5);
	sim.path_verdict = APR_INVALID_GID;
	cm_sim_deliver(numbered_lap(4, 0, 1));
	ck_assert(last_sent()->status == 8 && last_sent()->transaction == 4);
	ck_assert_uint_eq(sim.loads, 0);
}

TEST(a_suggested_path_is_proposed_on_that_path_alone)
{
	struct mad question = { MAD_LAP, .alternate.local_gid = cm_sim_path(1).local }, apr;

	reach_on_wire(CM_ESTABLISHED);
	cm_call(conn, CM_LOAD_PATH, &question);
	apr = answer(APR_INVALID_GID);
	apr.ari_length = 16;
	memcpy(apr.ari, (union ibv_gid[]){ cm_sim_path(1).remote }, 16);
	cm_sim_deliver(apr);
	ck_assert(sim.sent_count == 2 && is_network(&sim.sent_to[1], 1));
	ck_assert_uint_eq(sim.loads, 0);
}

TEST(only_the_paths_of_a_connection_may_carry_its_messages)
{
	reach_on_wire(CM_ESTABLISHED);
	sim.peer = cm_sim_path(1);
	ck_assert(!cm_sim_deliver(numbered_lap(2, 0, 1)));
	sim.peer = cm_sim_path(0);
	ck_assert(cm_sim_deliver(numbered_lap(2, 0, 1)));
	sim.peer = cm_sim_path(1);
	cm_sim_input(CM_RX_DREQ);
	cm_sim_forget();
	cm_sim_input(CM_DISCONNECT);
	ck_assert(sim.sent_count == 2 && is_network(&sim.sent_to[0], 0) &&
		  is_network(&sim.sent_to[1], 1));
}

TEST(a_late_lap_does_not_undo_a_newer_one)
{
	reach_on_wire(CM_ESTABLISHED);
	cm_sim_deliver(numbered_lap(2, 0, 1));
	cm_sim_deliver(numbered_lap(4, 1, 0));
	cm_sim_deliver(numbered_lap(2, 0, 1));
	cm_sim_deliver(numbered_lap(4, 1, 0));
	ck_assert(sim.loads == 2 && is_network(&sim.primary, 1) && is_network(&conn->path, 1));
}

TEST(the_acceptor_loads_the_alternate_path_of_a_req_without_arming_it)
{
	struct mad req;

	reach_on_wire(CM_IDLE);
	cm_close(conn);
	req = cm_sim_message(CM_RX_REQ);
	req.alternate = cm_sim_peers_path(1);
	cm_sim_deliver(req);
	cm_sim_input(CM_ACCEPT);
	cm_sim_input(CM_RX_RTU);
	ck_assert(sim.loads == 1 && !sim.is_peer_ready && is_network(&sim.alternate, 1));
}

TEST(a_probe_by_a_path_that_only_the_peer_has_is_not_denied)
{
	struct mad probe;

	reach_on_wire(CM_ESTABLISHED);
	probe = cm_sim_message(CM_RX_DREQ);
	probe.local_id = keepalive_id(probe.local_id);
	memcpy(probe.private_data, "urcm keepalive", sizeof("urcm keepalive"));
	sim.peer = cm_sim_path(1);
	cm_sim_deliver(probe);
	ck_assert(last_sent()->attribute == MAD_DREP && !keepalive_is_denial(last_sent()));
	probe.local_id++;
	cm_sim_deliver(probe);
	ck_assert(keepalive_is_denial(last_sent()));
}

TEST(a_peer_that_has_missed_our_apr_is_offered_the_path_again)
{
	struct mad question;

	reach_on_wire(CM_ESTABLISHED);
	cm_sim_deliver(numbered_lap(2, 0, 1));
	cm_sim_forget();
	question = numbered_lap(4, 0, 2);
	question.alternate.remote_gid = (union ibv_gid){ 0 };
	cm_sim_deliver(question);
	ck_assert_int_eq(sim.sent[0].attribute, MAD_LAP);
	ck_assert(gid_equal(&sim.sent[0].alternate.remote_gid, &sim.alternate.remote));
}

TEST(a_lap_is_sent_again_with_the_higher_number_that_the_peer_asks_for)
{
	struct mad apr;

	reach_on_wire(CM_ESTABLISHED);
	cm_sim_input(CM_LOAD_PATH);
	apr = answer(APR_REJECTED);
	apr.ari_length = 4;
	apr.ari[3] = 10;
	cm_sim_deliver(apr);
	ck_assert(sim.refusals == 0 && (uint32_t)last_sent()->transaction == 11);
}
