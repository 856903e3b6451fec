/* Event channels among threads and signals, and the calls that wait for acknowledgements. */
#include <fcntl.h>
#include <netdb.h>
#include <rdma/rsocket.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/time.h>
#include <unistd.h>

#include "ends.h"
#include "process.h"

static pthread_t start_thread(void *(*body)(void *), void *argument)
{
	pthread_t thread;

	ck_assert_int_eq(pthread_create(&thread, NULL, body, argument), 0);
	return thread;
}

static void *finish_thread(pthread_t thread)
{
	void *result;

	ck_assert_int_eq(pthread_join(thread, &result), 0);
	return result;
}

static void assert_still_blocked(pthread_t thread)
{
	settle();
	ck_assert_int_eq(pthread_tryjoin_np(thread, NULL), EBUSY);
}

static void *destroy_id(void *id)
{
	assert_ok(rdma_destroy_id(id));
	return NULL;
}

TEST(a_destroy_that_waits_for_an_event_says_which)
{
	int log = capture_stderr();
	struct rdma_cm_event *event;
	pthread_t thread;

	open_end(&client, RDMA_PS_TCP);
	assert_ok(rdma_resolve_addr(client.id, NULL, ip("127.0.0.1", 9), PATIENCE_MS));
	assert_ok(rdma_get_cm_event(client.channel, &event));
	thread = start_thread(destroy_id, client.id);
	expect_log(log, "rdma_destroy_id", "RDMA_CM_EVENT_ADDR_RESOLVED");
	assert_still_blocked(thread);
	assert_ok(rdma_ack_cm_event(event));
	finish_thread(thread);
}

static void *destroy_qp(void *id)
{
	rdma_destroy_qp(id);
	return NULL;
}

TEST(so_does_that_of_a_cq)
{
	int log = capture_stderr();
	pthread_t thread;
	struct ibv_cq *cq;
	void *context;

	connect_pair();
	assert_ok(ibv_req_notify_cq(server.id->recv_cq, 0));
	exchange(&client, &server);
	assert_ok(ibv_get_cq_event(server.id->recv_cq_channel, &cq, &context));
	thread = start_thread(destroy_qp, server.id);
	expect_log(log, "ibv_destroy_cq", "completion event");
	ibv_ack_cq_events(cq, 1);
	finish_thread(thread);
}

TEST(the_debug_log_gives_states_and_reasons_in_words)
{
	int log = capture_stderr();

	setenv("URCM_LOG", "debug", 1);
	start_connecting(&client, ip("127.0.0.1", 9));
	expect(&client, RDMA_CM_EVENT_REJECTED, 8);
	expect_log(log, "REQ_SENT -> IDLE on RX_REJ, reason 8: invalid service id, no listener",
		   "INIT -> ERR");
}

TEST(a_log_level_that_is_unknown_is_named)
{
	int log = capture_stderr();

	setenv("URCM_LOG", "%s loud", 1);
	listen_at(ip("127.0.0.1", 0));
	expect_log(log, "URCM_LOG=%s loud", "debug");
}

TEST(a_request_counts_against_its_listener_and_not_its_child)
{
	struct rdma_cm_event *event;
	pthread_t thread;

	start_connecting(&client, ip("127.0.0.1", listen_at(ip("127.0.0.1", 0))));
	assert_ok(rdma_get_cm_event(listener.channel, &event));
	assert_ok(rdma_destroy_id(event->id));
	expect(&client, RDMA_CM_EVENT_REJECTED, 28);
	thread = start_thread(destroy_id, listener.id);
	assert_still_blocked(thread);
	assert_ok(rdma_ack_cm_event(event));
	finish_thread(thread);
}

static void *migrate_client(void *channel)
{
	assert_ok(rdma_migrate_id(client.id, channel));
	return NULL;
}

TEST(migration_keeps_the_order_and_waits_for_what_was_fetched)
{
	struct rdma_cm_event *event;
	pthread_t thread;

	open_end(&client, RDMA_PS_TCP);
	open_end(&server, RDMA_PS_TCP);
	for (int status = 0; status < 3; status++)
		assert_ok(rdma_write_cm_event(client.id, RDMA_CM_EVENT_USER, status,
					      UINT64_MAX - status));
	assert_ok(rdma_get_cm_event(client.channel, &event));
	thread = start_thread(migrate_client, server.channel);
	assert_still_blocked(thread);
	assert_ok(rdma_ack_cm_event(event));
	finish_thread(thread);
	for (int status = 1; status < 3; status++) {
		expect(&server, RDMA_CM_EVENT_USER, status);
		ck_assert_uint_eq(server.event.param.arg, UINT64_MAX - status);
		ck_assert_ptr_eq(server.event.id, client.id);
	}
	ck_assert(!is_readable(client.channel->fd, 0));
	assert_fails(rdma_write_cm_event(client.id, RDMA_CM_EVENT_ESTABLISHED, 0, 0), EINVAL);
}

static void *take_event(void *channel)
{
	struct rdma_cm_event *event;

	if (rdma_get_cm_event(channel, &event) == 0)
		assert_ok(rdma_ack_cm_event(event));
	return NULL;
}

/* In even rounds the events race with the waiters' calls. In odd ones all waiters are blocked. */
TEST(each_of_several_waiters_gets_an_event)
{
	pthread_t threads[4];

	open_end(&client, RDMA_PS_TCP);
	for (int round = 0; round < 100; round++) {
		for (int i = 0; i < COUNT(threads); i++)
			threads[i] = start_thread(take_event, client.channel);
		if (round % 2)
			await_sleep();
		for (int i = 0; i < COUNT(threads); i++)
			assert_ok(rdma_write_cm_event(client.id, RDMA_CM_EVENT_USER, 0, 0));
		for (int i = 0; i < COUNT(threads); i++)
			finish_thread(threads[i]);
		ck_assert(!is_readable(client.channel->fd, 0));
	}
}

TEST(destroying_a_channel_leaves_its_waiters_blocked_even_late_ones)
{
	struct rdma_event_channel *channel = rdma_create_event_channel();
	pthread_t early = start_thread(take_event, channel), late;

	assert_still_blocked(early);
	rdma_destroy_event_channel(channel);
	late = start_thread(take_event, channel);
	assert_still_blocked(early);
	assert_still_blocked(late);
}

static atomic_bool is_about_to_wait;

static void *announce_and_take_event(void *channel)
{
	is_about_to_wait = true;
	return take_event(channel);
}

/* rping does this as it exits. */
TEST(so_does_destroying_it_while_a_thread_is_on_its_way_in)
{
	for (int round = 0; round < 3000; round++) {
		struct rdma_event_channel *channel = rdma_create_event_channel();
		pthread_t thread;

		is_about_to_wait = false;
		thread = start_thread(announce_and_take_event, channel);
		while (!is_about_to_wait)
			sched_yield();
		rdma_destroy_event_channel(channel);
		pthread_cancel(thread);
		ck_assert_ptr_eq(finish_thread(thread), PTHREAD_CANCELED);
	}
}

static void *take_cq_event(void *channel)
{
	struct ibv_cq *cq;
	void *context;

	ibv_get_cq_event(channel, &cq, &context);
	return NULL;
}

TEST(a_waiting_thread_can_be_cancelled)
{
	pthread_t threads[2];

	connect_pair();
	threads[0] = start_thread(take_event, client.channel);
	threads[1] = start_thread(take_cq_event, client.id->recv_cq_channel);
	for (int i = 0; i < COUNT(threads); i++) {
		assert_still_blocked(threads[i]);
		ck_assert_int_eq(pthread_cancel(threads[i]), 0);
		ck_assert_ptr_eq(finish_thread(threads[i]), PTHREAD_CANCELED);
	}
	exchange(&client, &server);
	close_id(&client);
}

static atomic_int signal_count;

static void count_signal(int number)
{
	signal_count++;
}

static void signal_often(int flags)
{
	assert_ok(sigaction(SIGALRM,
			    &(struct sigaction){ .sa_handler = count_signal, .sa_flags = flags },
			    NULL));
	assert_ok(setitimer(ITIMER_REAL, &(struct itimerval){ { 0, 10000 }, { 0, 10000 } }, NULL));
}

TEST(a_signal_interrupts_the_wait_for_a_completion)
{
	struct ibv_cq *cq;
	void *context;

	connect_pair();
	signal_often(0);
	assert_fails(ibv_get_cq_event(client.id->recv_cq_channel, &cq, &context), EINTR);
}

static void *write_event_after_signals(void *id)
{
	sigset_t all;

	sigfillset(&all);
	pthread_sigmask(SIG_BLOCK, &all, NULL);
	await_sleep();
	for (int before = signal_count; signal_count < before + 5;)
		usleep(1000);
	assert_ok(rdma_write_cm_event(id, RDMA_CM_EVENT_USER, 0, 0));
	return NULL;
}

TEST(with_sa_restart_the_wait_goes_on)
{
	struct rdma_cm_event *event;
	pthread_t thread;

	open_end(&client, RDMA_PS_TCP);
	thread = start_thread(write_event_after_signals, client.id);
	signal_often(SA_RESTART);
	assert_ok(rdma_get_cm_event(client.channel, &event));
	assert_ok(rdma_ack_cm_event(event));
	finish_thread(thread);
}

TEST(a_name_is_resolved_with_an_event_and_collected_once)
{
	struct rdma_addrinfo *info;

	open_end(&client, RDMA_PS_TCP);
	assert_fails(rdma_query_addrinfo(client.id, &info), ENOENT);
	assert_fails(rdma_resolve_addrinfo(client.id, "x", "7",
					   &(struct rdma_addrinfo){ .ai_flags = RAI_NUMERICHOST }),
		     EAI_NONAME);
	assert_fails(rdma_resolve_addrinfo(client.id, "x", "7",
					   &(struct rdma_addrinfo){ .ai_flags = RAI_SA }),
		     ENOTSUP);
	assert_fails(rdma_resolve_addrinfo(client.id, NULL, "7",
					   &(struct rdma_addrinfo){ .ai_flags = RAI_SA }),
		     ENOENT);
	ck_assert(!is_readable(client.channel->fd, 0));
	assert_ok(rdma_resolve_addrinfo(client.id, "127.0.0.1", "7", NULL));
	assert_fails(rdma_resolve_addrinfo(client.id, "127.0.0.1", "7", NULL), EBUSY);
	expect(&client, RDMA_CM_EVENT_ADDRINFO_RESOLVED, 0);
	assert_ok(rdma_query_addrinfo(client.id, &info));
	ck_assert_mem_eq(info->ai_dst_addr, ip("127.0.0.1", 7), info->ai_dst_len);
	rdma_freeaddrinfo(info);
	assert_fails(rdma_query_addrinfo(client.id, &info), ENOENT);
}

TEST(rpoll_waits_on_ordinary_descriptors)
{
	struct pollfd channel = { .events = POLLIN };

	open_end(&client, RDMA_PS_TCP);
	channel.fd = client.channel->fd;
	ck_assert_int_eq(rpoll(&channel, 1, 0), 0);
	assert_ok(rdma_write_cm_event(client.id, RDMA_CM_EVENT_USER, 0, 0));
	ck_assert_int_eq(rpoll(&channel, 1, PATIENCE_MS), 1);
}
