/*
 * A program that keeps blocking in rdma_get_cm_event() is spared the tokens of its events. It must
 * lose no event when it turns to watching the descriptor.
 */
#include <sys/syscall.h>

#include "api/ends.h"
#include "api/process.h"
#include "guest/intercept.h"

static uint16_t port;
static int sends;

static void serve(int parent, uint16_t unused)
{
	struct rdma_cm_event event;

	tell(parent, listen_at(ip("127.0.0.1", 0)));
	while (setup_take_event(listener.channel, &event, NULL))
		if (event.event == RDMA_CM_EVENT_CONNECT_REQUEST)
			assert_ok(rdma_reject(event.id, NULL, 0) || rdma_destroy_id(event.id));
}

static void count_send(long call)
{
	sends += call == SYS_sendto;
}

static void take(enum rdma_cm_event_type type)
{
	struct rdma_cm_event event;

	assert_step(setup_take_event(client.channel, &event, NULL));
	ck_assert_int_eq(event.event, type);
}

/* Returns true if no token has been sent for the event. */
static bool resolve(void)
{
	assert_ok(rdma_create_id(client.channel, &client.id, NULL, RDMA_PS_TCP));
	sends = 0;
	intercept_system_calls(count_send);
	assert_ok(rdma_resolve_addr(client.id, NULL, ip("127.0.0.1", port), PATIENCE_MS));
	intercept_system_calls(NULL);
	return !sends;
}

static void be_rejected(void)
{
	assert_ok(rdma_resolve_route(client.id, PATIENCE_MS));
	take(RDMA_CM_EVENT_ROUTE_RESOLVED);
	assert_ok(rdma_connect(client.id, &(struct rdma_conn_param){ .qp_num = 2 }));
	take(RDMA_CM_EVENT_REJECTED);
	assert_ok(rdma_destroy_id(client.id));
}

/* Afterwards an event is queued, whose token has been put off. */
static void block_until_spared(void)
{
	port = hear(spawn(serve, 0).fd);
	client.channel = rdma_create_event_channel();
	while (!resolve()) {
		take(RDMA_CM_EVENT_ADDR_RESOLVED);
		be_rejected();
	}
}

TEST(a_late_token_comes_and_the_next_are_prompt)
{
	enum { ROUNDS = 100 };

	block_until_spared();
	ck_assert(is_readable(client.channel->fd, PATIENCE_MS));
	take(RDMA_CM_EVENT_ADDR_RESOLVED);
	ck_assert(!is_readable(client.channel->fd, 0));
	for (int i = 0; i < ROUNDS; i++) {
		be_rejected();
		ck_assert(!resolve());
		take(RDMA_CM_EVENT_ADDR_RESOLVED);
	}
}

TEST(an_event_that_is_taken_early_leaves_no_token)
{
	block_until_spared();
	take(RDMA_CM_EVENT_ADDR_RESOLVED);
	ck_assert(!is_readable(client.channel->fd, QUIET_MS));
}

TEST(a_written_event_is_never_late)
{
	block_until_spared();
	assert_ok(rdma_write_cm_event(client.id, RDMA_CM_EVENT_USER, 0, 0));
	ck_assert(is_readable(client.channel->fd, 0));
}

TEST(a_channel_can_be_destroyed_while_its_token_is_late)
{
	block_until_spared();
	assert_ok(rdma_destroy_id(client.id));
	rdma_destroy_event_channel(client.channel);
	client = (struct end){ 0 };
	settle();
	connect_pair();
}
