/* The calls of <rdma/urcm.h>. The lab runs these on the kernel's CM too, and sets TEST_HOST. */
#include <event2/event.h>
#include <fcntl.h>
#include <pthread.h>
#include <rdma/urcm.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/time.h>

#include "base/clock.h"
#include "ends.h"
#include "process.h"

static struct event_base *base;
static struct urcm_attachment *attachment;
static int calls;

static const char *host(void)
{
	return getenv("TEST_HOST") ? getenv("TEST_HOST") : "127.0.0.1";
}

static void cause_event(struct end *end)
{
	open_end(end, RDMA_PS_TCP);
	assert_ok(rdma_resolve_addr(end->id, NULL, ip(host(), 1), PATIENCE_MS));
}

LOOP_TEST(a_wait_ends_on_time_whether_or_not_the_descriptor_blocks, 2)
{
	uint64_t start_ns = clock_now_ns();
	struct rdma_cm_event *event;
	int flags = _i ? O_NONBLOCK : 0;

	open_end(&client, RDMA_PS_TCP);
	assert_ok(fcntl(client.channel->fd, F_SETFL, flags));
	assert_fails(urcm_get_cm_event_timeout(client.channel, &event, 0), ETIMEDOUT);
	assert_fails(urcm_get_cm_event_timeout(client.channel, &event, 50), ETIMEDOUT);
	ck_assert_uint_ge(clock_now_ns() - start_ns, 50 * NS_PER_MS);
	ck_assert_int_eq(fcntl(client.channel->fd, F_GETFL) & O_NONBLOCK, flags);
	assert_fails(urcm_get_cm_event_timeout(NULL, &event, 0), EINVAL);
}

static void *cause_event_for_sleeper(void *unused)
{
	await_sleep();
	cause_event(&client);
	return NULL;
}

LOOP_TEST(a_wait_ends_with_the_event, 2)
{
	struct rdma_cm_event *event;
	pthread_t thread;

	open_end(&client, RDMA_PS_TCP);
	assert_ok(pthread_create(&thread, NULL, cause_event_for_sleeper, NULL));
	assert_ok(urcm_get_cm_event_timeout(client.channel, &event, _i ? PATIENCE_MS : -1));
	ck_assert_int_eq(event->event, RDMA_CM_EVENT_ADDR_RESOLVED);
	assert_ok(rdma_ack_cm_event(event));
	assert_ok(pthread_join(thread, NULL));
}

static void do_nothing(int signal)
{
}

TEST(a_signal_ends_a_wait)
{
	struct rdma_cm_event *event;

	open_end(&client, RDMA_PS_TCP);
	signal(SIGALRM, do_nothing);
	assert_ok(setitimer(ITIMER_REAL, &(struct itimerval){ { 0, 50000 }, { 0, 50000 } }, NULL));
	assert_fails(urcm_get_cm_event_timeout(client.channel, &event, PATIENCE_MS), EINTR);
}

static void *fetch_many(void *count)
{
	struct rdma_cm_event *event;

	while (!rdma_get_cm_event(client.channel, &event) && !rdma_ack_cm_event(event))
		++*(atomic_int *)count;
	ck_abort_msg("a blocking wait has ended with %m");
}

TEST(timed_waits_and_a_blocking_one_share_a_channel)
{
	static atomic_int taken;
	struct rdma_cm_event *event;
	pthread_t thread;

	open_end(&client, RDMA_PS_TCP);
	assert_ok(pthread_create(&thread, NULL, fetch_many, &taken));
	for (int caused = 1; caused <= 300; caused++) {
		cause_event(&client);
		while (taken < caused)
			if (urcm_get_cm_event_timeout(client.channel, &event, caused % 2))
				ck_assert_int_eq(errno, ETIMEDOUT);
			else
				taken += !rdma_ack_cm_event(event);
		assert_ok(rdma_destroy_id(client.id));
	}
	assert_ok(pthread_cancel(thread) || pthread_join(thread, NULL));
}

static const char *sentence(struct rdma_cm_id *id, enum rdma_cm_event_type type, int status)
{
	static char text[2 * URCM_SENTENCE_SIZE];

	return urcm_describe_event(&(struct rdma_cm_event){ id, NULL, type, status }, text,
				   sizeof(text));
}

TEST(a_sentence_names_the_peer_and_explains_the_status)
{
	struct rdma_cm_id id = { .route.addr.dst_sin = *(struct sockaddr_in *)ip("10.1.2.3", 7) };

	ck_assert_str_eq(sentence(&id, RDMA_CM_EVENT_REJECTED, 8),
			 "The connection with 10.1.2.3:7 was rejected: invalid service id, no "
			 "listener on that port (status 8).");
	ck_assert_ptr_nonnull(strstr(sentence(&id, RDMA_CM_EVENT_REJECTED, 28), "the program"));
	ck_assert_ptr_nonnull(strstr(sentence(&id, RDMA_CM_EVENT_UNREACHABLE, 1), "no listener"));
	ck_assert_ptr_nonnull(strstr(sentence(&id, RDMA_CM_EVENT_UNREACHABLE, -ETIMEDOUT), "4791"));
	ck_assert_str_eq(
		sentence(NULL, RDMA_CM_EVENT_ADDR_ERROR, -ENODEV),
		"The address of the peer could not be resolved: No such device (status -19).");
	ck_assert_str_eq(sentence(&id, RDMA_CM_EVENT_ESTABLISHED, 0),
			 "Communication with 10.1.2.3:7 is established.");
}

TEST(any_event_has_a_sentence_that_fits)
{
	struct sockaddr *longest = ip("fd77:1111:2222:3333:4444:5555:6666:7777", 65535);
	struct rdma_cm_id id = { .route.addr.dst_sin6 = *(struct sockaddr_in6 *)longest };
	char cut[8];

	for (int type = -1; type <= RDMA_CM_EVENT_INTERNAL + 1; type++) {
		for (int status = -140; status <= 40; status++) {
			const char *text = sentence(&id, type, status == 40 ? INT32_MIN : status);

			ck_assert_msg(strlen(text) < URCM_SENTENCE_SIZE && !strstr(text, "null"),
				      "%s", text);
		}
	}
	ck_assert_str_eq(urcm_describe_event(&(struct rdma_cm_event){ 0 }, cut, sizeof(cut)),
			 "The add");
	assert_null(urcm_describe_event(NULL, cut, sizeof(cut)), EINVAL);
}

static void attach_events(struct end *end, urcm_event_callback *callback)
{
	base = event_base_new();
	attachment = urcm_attach_event_channel(base, end->channel, callback, end);
	ck_assert_ptr_nonnull(attachment);
}

static void run_until_called(int count)
{
	while (calls < count)
		ck_assert_int_eq(event_base_loop(base, EVLOOP_ONCE), 0);
}

enum deed { NOTHING, ACKNOWLEDGE, DESTROY, MIGRATE, DESTROY_ALL, DEED_COUNT };

static enum deed deed;

static void do_deed(struct rdma_cm_event *event, void *end)
{
	ck_assert_ptr_eq(end, &client);
	ck_assert_ptr_eq(event->id, client.id);
	if (deed == ACKNOWLEDGE)
		assert_ok(rdma_ack_cm_event(event));
	if (deed == MIGRATE)
		assert_ok(rdma_migrate_id(event->id, NULL));
	if (deed == DESTROY || deed == DESTROY_ALL)
		assert_ok(rdma_destroy_id(event->id));
	if (deed == DESTROY_ALL) {
		urcm_detach(attachment);
		rdma_destroy_event_channel(client.channel);
	}
	ck_assert_int_eq(event->event, RDMA_CM_EVENT_ADDR_RESOLVED);
	calls++;
}

/* Each destroy would wait for ever for an event that was not acknowledged exactly once. */
LOOP_TEST(a_callback_may_do_anything_with_its_id, DEED_COUNT)
{
	deed = _i;
	cause_event(&client);
	attach_events(&client, do_deed);
	run_until_called(1);
	if (deed != DESTROY && deed != DESTROY_ALL)
		assert_ok(rdma_destroy_id(client.id));
	if (deed != DESTROY_ALL)
		urcm_detach(attachment);
	ck_assert_msg(event_base_dispatch(base) == 1, "something is still attached");
}

static void leave_group(struct rdma_cm_event *event, void *end)
{
	ck_assert_int_eq(event->event, RDMA_CM_EVENT_MULTICAST_JOIN);
	assert_ok(rdma_leave_multicast(event->id, ip("239.1.1.1", 0)));
	calls++;
}

/* A join that only sends makes no socket, and sends nothing. */
TEST(a_callback_may_leave_its_group)
{
	struct rdma_cm_join_mc_attr_ex join = { RDMA_CM_JOIN_MC_ATTR_RESERVED - 1,
						RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER,
						ip("239.1.1.1", 0) };

	open_end(&client, RDMA_PS_UDP);
	assert_ok(rdma_bind_addr(client.id, ip(host(), 0)));
	assert_ok(rdma_join_multicast_ex(client.id, &join, NULL));
	attach_events(&client, leave_group);
	run_until_called(1);
}

static atomic_bool is_destroyed;
static pthread_t destroyer;

static void *destroy_client(void *unused)
{
	is_destroyed = !rdma_destroy_id(client.id);
	return NULL;
}

static void have_it_destroyed(struct rdma_cm_event *event, void *end)
{
	assert_ok(pthread_create(&destroyer, NULL, destroy_client, NULL));
	settle();
	ck_assert(!is_destroyed);
	calls++;
}

TEST(another_thread_that_destroys_the_id_waits_for_the_callback)
{
	cause_event(&client);
	attach_events(&client, have_it_destroyed);
	run_until_called(1);
	assert_ok(pthread_join(destroyer, NULL));
	ck_assert(is_destroyed);
}

static void take_texts(struct ibv_cq *cq, void *end)
{
	ck_assert_ptr_eq(end, &server);
	for (struct ibv_wc wc; ibv_poll_cq(cq, 1, &wc) == 1; calls++)
		ck_assert_int_eq(wc.status, IBV_WC_SUCCESS);
	if (calls < 3)
		return;
	urcm_detach(attachment);
	ck_assert(!(fcntl(server.id->recv_cq_channel->fd, F_GETFL) & O_NONBLOCK));
	close_id(&server);
}

TEST(a_cq_is_armed_again_and_its_callback_may_destroy_it)
{
	connect_pair_on(host());
	base = event_base_new();
	attachment =
		urcm_attach_comp_channel(base, server.id->recv_cq_channel, take_texts, &server);
	assert_ok(ibv_req_notify_cq(server.id->recv_cq, 0));
	for (int count = 1; count <= 3; count++) {
		post_recv(&server, 0, 1024);
		send_text(&client, "hello");
		run_until_called(count);
	}
	ck_assert_msg(event_base_dispatch(base) == 1, "something is still attached");
}

TEST(attaching_needs_a_base_a_channel_and_a_callback)
{
	open_end(&client, RDMA_PS_TCP);
	base = event_base_new();
	assert_null(urcm_attach_event_channel(NULL, client.channel, do_deed, NULL), EINVAL);
	assert_null(urcm_attach_event_channel(base, client.channel, NULL, NULL), EINVAL);
	assert_null(urcm_attach_comp_channel(base, NULL, take_texts, NULL), EINVAL);
	urcm_detach(NULL);
}
