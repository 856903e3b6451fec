/*
 * The board in every interleaving of an owner with one or two peers that each send a message. It
 * must keep these promises, however long any of them is stopped, and whenever one is killed:
 *
 * - A channel that is readable has an event.
 * - An arming has one event if a completion has ended it, and otherwise none.
 * - A sleeping owner is woken for a message whose sender has returned from its call.
 */
#include "harness.h"
#include "unit/board_model.h"
#include "verbs/calls.h"

/* Check's own assertions write to a pipe even when they hold. */
#define require(condition) ((condition) ? (void)0 : ck_abort_msg("%s", #condition))

enum { OWNER, FIRST_PEER };

static unsigned events, tokens_taken_as_events;
static bool is_asleep, has_sent[PEER_COUNT];
static int refusal;

/* The owner's program */

static void arm(void)
{
	require(!soft_req_notify_cq(&owner_cq.ibv, false));
}

static bool is_readable(void)
{
	model_step();
	return model_read(&world.socket.count, sizeof(world.socket.count));
}

static void fetch_events(void)
{
	struct ibv_cq *woken;

	while (is_readable()) {
		tokens_taken_as_events += world.socket.tokens[0] != 0;
		require(!ibv_get_cq_event(owner_cq.ibv.channel, &woken, &(void *){ NULL }));
		ibv_ack_cq_events(woken, 1);
		require(++events <= ended_armings);
	}
}

static void expect_every_event(void)
{
	owner_let_time_pass();
	fetch_events();
	require(events == ended_armings);
}

/* Another peer's doorbell will do, but only once that peer has got as far as ringing it. */
static void check_sleeper(void)
{
	bool is_woken = world.socket.count || timer_is_running(&owner_cq.token_wait),
	     has_message = false;

	for (unsigned i = 0; i < PEER_COUNT; i++) {
		is_woken |= has_sent[i] && peer_has_rung(i);
		has_message |= has_sent[i] && peer_is_unread(i);
	}
	require(!is_asleep || !owner_cq.arming || !has_message || is_woken);
}

static void go_to_sleep(void)
{
	model_step();
	is_asleep = true;
	check_sleeper();
}

/* The other parts */

static void send_from(unsigned peer)
{
	peer_send(peer);
	has_sent[peer] = true;
	check_sleeper();
}

static void first_sends(void)
{
	send_from(0);
}

static void second_sends(void)
{
	send_from(1);
}

static void kill_first_peer(void)
{
	model_step();
	interleave_kill(FIRST_PEER);
}

/* Trying a story */

static void start(void)
{
	world_start();
	world.socket.refusal = refusal;
	events = 0;
	is_asleep = has_sent[0] = has_sent[1] = false;
}

/* Once no claimer is left, the short cut is in use again. */
static void end_with_cq(void)
{
	if (!has_sent[0])
		owner_notice_death(0);
	owner_answer_doorbells();
	expect_every_event();
	arm();
	require(world.socket.admits_others);
}

static void try_story(void (*owner)(void), void (*third)(void), void (*end)(void))
{
	for (int delays_stores = 0; delays_stores < 2; delays_stores++)
		interleave(&(struct story){ start,
					    { owner, first_sends, third },
					    end,
					    &world,
					    sizeof(world),
					    delays_stores });
}

/* The stories. Those that loop are tried with a peer that lives, and with one that is killed. */

static void (*const fates[])(void) = { NULL, kill_first_peer };

static void sleep_twice(void)
{
	arm();
	fetch_events();
	arm();
	go_to_sleep();
}

LOOP_TEST(a_sleeper_has_one_event_for_an_arming, COUNT(fates))
{
	try_story(sleep_twice, fates[_i], end_with_cq);
	ck_assert_uint_gt(tokens_taken_as_events, 0);
}

static void poll_then_wait(void)
{
	arm();
	owner_receive();
	expect_every_event();
	arm();
	fetch_events();
}

LOOP_TEST(an_owner_that_has_the_completion_does_not_depend_on_the_claimer, COUNT(fates))
{
	try_story(poll_then_wait, fates[_i], end_with_cq);
}

static void arm_again_before_fetching(void)
{
	arm();
	owner_receive();
	arm();
	second_sends();
	go_to_sleep();
}

TEST(a_cq_can_be_armed_again_while_its_token_is_awaited)
{
	try_story(arm_again_before_fetching, NULL, end_with_cq);
}

static void sleep_once(void)
{
	arm();
	go_to_sleep();
}

TEST(a_stopped_claimer_does_not_hide_another_peers_message)
{
	try_story(sleep_once, second_sends, end_with_cq);
}

static void end_without_waiting(void)
{
	if (peer_has_rung(0))
		owner_answer_doorbells();
	fetch_events();
	require(events == ended_armings && !peer_is_unread(0));
}

static void arm_and_poll(void)
{
	arm();
	owner_receive();
	go_to_sleep();
}

TEST(a_token_that_finds_the_socket_full_is_replaced_at_once)
{
	refusal = EAGAIN;
	try_story(arm_and_poll, NULL, end_without_waiting);
}

static bool was_claimed;

static void end_unreadable(void)
{
	require(was_claimed || !world.socket.count);
}

static void destroy_cq(void)
{
	arm();
	owner_destroy_qp();
	owner_destroy_cq();
	require(!is_readable());
}

LOOP_TEST(no_token_comes_after_its_cq_is_destroyed, COUNT(fates))
{
	try_story(destroy_cq, fates[_i], end_unreadable);
}

static void destroy_qp(void)
{
	arm();
	owner_destroy_qp();
	was_claimed = board_is_claimed(&owner_cq.on_board) || ended_armings;
}

TEST(no_arming_is_claimed_for_a_qp_after_it_is_destroyed)
{
	try_story(destroy_qp, NULL, end_unreadable);
}

static void kill_owner(void)
{
	model_step();
	interleave_kill(OWNER);
	model_write(&world.socket.refusal, sizeof(world.socket.refusal), ECONNREFUSED);
}

static void end_without_owner(void)
{
	require(has_sent[0] && !world.links[0].is_claiming);
}

TEST(a_sender_finishes_whenever_the_owner_is_killed)
{
	try_story(poll_then_wait, kill_owner, end_without_owner);
}
