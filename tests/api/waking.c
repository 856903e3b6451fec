/* A program that sleeps on a completion channel, which its peer wakes directly. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#include "ends.h"
#include "guest/intercept.h"
#include "process.h"
#include "sandbox.h"

enum order {
	SEND,
	SEND_SOLICITED,
	TAKE_ONE,
	SPOIL_BOARDS,
	BLOCK_TOKENS,
	SEND_AND_STALL,
	CONNECT_AGAIN,
	SEND_AND_DISCONNECT_UNHEARD,
	LEAVE
};
enum { WARM_UP_MESSAGES = 4 };

/* Made before the fork, so that the parent can watch a channel of the child's. */
static int shared_epoll = -1;

/* Each process has this as its end of a second connection. */
static struct end second;

static void arm(struct end *end)
{
	assert_ok(ibv_req_notify_cq(end->id->recv_cq, 0));
}

/* The event must come, and with exactly one completion. */
static void take_message(struct end *end)
{
	struct ibv_cq *cq;
	struct ibv_wc wc[2];

	ck_assert(is_readable(end->id->recv_cq_channel->fd, PATIENCE_MS));
	assert_ok(ibv_get_cq_event(end->id->recv_cq_channel, &cq, &(void *){ NULL }));
	ibv_ack_cq_events(cq, 1);
	ck_assert_int_eq(ibv_poll_cq(cq, 2, wc), 1);
	ck_assert_int_eq(wc[0].status, IBV_WC_SUCCESS);
	ck_assert(!is_readable(end->id->recv_cq_channel->fd, 0));
}

static void take_and_prepare(struct end *end)
{
	take_message(end);
	post_recv(end, 0, 8);
	arm(end);
}

static void start_send(struct end *end, int flags)
{
	assert_ok(rdma_post_send(end->id, NULL, end->buffer + 8, 8, end->mr, flags));
}

static void spoil_boards(void)
{
	FILE *maps = fopen("/proc/self/maps", "r");
	char line[512], *rest;
	int count = 0;

	while (fgets(line, sizeof(line), maps)) {
		uintptr_t start = strtoul(line, &rest, 16), end = strtoul(rest + 1, NULL, 16);

		if (strstr(line, "urcm-board") && ++count)
			memset((void *)start, 0xff, end - start);
	}
	fclose(maps);
	ck_assert_int_gt(count, 0);
}

/* Tokens are sent from the only datagram socket that has no name. */
static void block_tokens(void)
{
	int count = 0;

	for (int fd = 0; fd < 1024; fd++) {
		struct sockaddr address;
		socklen_t length = sizeof(address);
		int type = 0;

		getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){ sizeof(type) });
		if (type == SOCK_DGRAM && !getsockname(fd, &address, &length) &&
		    length == sizeof(address.sa_family))
			count += !shutdown(fd, SHUT_WR);
	}
	ck_assert_int_gt(count, 0);
}

/* The first datagram of a post is its token, so this stalls a claimer. */
static int stall_fd;

static void stall_before_sending(long call)
{
	if (call != SYS_sendto)
		return;
	intercept_system_calls(NULL);
	tell(stall_fd, true);
	hear(stall_fd);
}

static void send_and_stall(int parent)
{
	stall_fd = parent;
	intercept_system_calls(stall_before_sending);
	start_send(&client, 0);
	intercept_system_calls(NULL);
}

/* Neither the token nor the doorbell is sent, so the message and the DREQ wait in the ring. */
static void send_and_disconnect_unheard(void)
{
	deny(SYS_sendto, EAGAIN);
	start_send(&client, 0);
	assert_ok(rdma_disconnect(second.id));
}

static void obey(int parent, uint16_t port)
{
	connect_to(&client, ip("127.0.0.1", port));
	arm(&client);
	epoll_ctl(shared_epoll, EPOLL_CTL_ADD, client.id->recv_cq_channel->fd,
		  &(struct epoll_event){ .events = EPOLLIN });
	tell(parent, 0);
	for (enum order order; (order = hear(parent)) != LEAVE; tell(parent, 0)) {
		switch (order) {
		case TAKE_ONE:
			take_and_prepare(&client);
			break;
		case SPOIL_BOARDS:
			spoil_boards();
			break;
		case BLOCK_TOKENS:
			block_tokens();
			break;
		case SEND_AND_STALL:
			send_and_stall(parent);
			break;
		case CONNECT_AGAIN:
			connect_to(&second, ip("127.0.0.1", port));
			break;
		case SEND_AND_DISCONNECT_UNHEARD:
			send_and_disconnect_unheard();
			break;
		default:
			start_send(&client,
				   IBV_SEND_SIGNALED | (order == SEND ? 0 : IBV_SEND_SOLICITED));
			completion(client.id->send_cq, IBV_WC_SUCCESS);
		}
	}
}

static void have_done(struct process peer, enum order order)
{
	tell(peer.fd, order);
	hear(peer.fd);
}

/* Afterwards each end has one receive posted, and its CQ armed. */
static struct process connect_sleepers(void)
{
	struct process peer = spawn(obey, listen_at(ip("127.0.0.1", 0)));

	accept_next(&server);
	arm(&server);
	hear(peer.fd);
	for (int i = 0; i < WARM_UP_MESSAGES; i++) {
		have_done(peer, SEND);
		take_and_prepare(&server);
		start_send(&server, 0);
		have_done(peer, TAKE_ONE);
	}
	return peer;
}

static void part_from(struct process peer)
{
	tell(peer.fd, LEAVE);
	join(peer);
}

/* The peer may be stopped just as its loop has been rung, so one success is enough. */
TEST(a_sleeper_is_woken_without_the_help_of_its_loop)
{
	struct process peer;
	bool is_woken = false;

	shared_epoll = epoll_create1(0);
	peer = connect_sleepers();
	for (int i = 0; i < 50 && !is_woken; i++) {
		stop(peer);
		start_send(&server, 0);
		is_woken = is_readable(shared_epoll, 0);
		assert_ok(kill(peer.pid, SIGCONT));
		have_done(peer, TAKE_ONE);
	}
	ck_assert(is_woken);
	part_from(peer);
}

TEST(a_send_that_finds_no_receive_causes_no_event)
{
	struct process peer = connect_sleepers();

	have_done(peer, SEND);
	take_message(&server);
	arm(&server);
	tell(peer.fd, SEND);
	ck_assert(!is_readable(server.id->recv_cq_channel->fd, QUIET_MS));
	post_recv(&server, 0, 8);
	take_message(&server);
	hear(peer.fd);
	part_from(peer);
}

TEST(a_sleeper_for_solicited_messages_is_woken_for_no_other)
{
	struct process peer = connect_sleepers();

	have_done(peer, SEND);
	take_message(&server);
	post_recv(&server, 0, 8);
	post_recv(&server, 0, 8);
	assert_ok(ibv_req_notify_cq(server.id->recv_cq, 1));
	have_done(peer, SEND);
	ck_assert(!is_readable(server.id->recv_cq_channel->fd, QUIET_MS));
	completion(server.id->recv_cq, IBV_WC_SUCCESS);
	have_done(peer, SEND_SOLICITED);
	take_message(&server);
	part_from(peer);
}

TEST(only_the_ack_of_a_signalled_send_causes_an_event)
{
	struct process peer = connect_sleepers();
	struct ibv_comp_channel *channel = server.id->send_cq_channel;
	struct ibv_cq *cq;

	for (int i = 0; i < WARM_UP_MESSAGES; i++) {
		assert_ok(ibv_req_notify_cq(server.id->send_cq, 0));
		start_send(&server, 0);
		have_done(peer, TAKE_ONE);
		ck_assert(!is_readable(channel->fd, 10));
		start_send(&server, IBV_SEND_SIGNALED);
		have_done(peer, TAKE_ONE);
		ck_assert(is_readable(channel->fd, PATIENCE_MS));
		assert_ok(ibv_get_cq_event(channel, &cq, &(void *){ NULL }));
		ibv_ack_cq_events(cq, 1);
		ck_assert_int_eq(ibv_poll_cq(cq, 2, (struct ibv_wc[2]){ 0 }), 1);
	}
	part_from(peer);
}

/* This process makes no call while its peer waits for each completion. */
TEST(a_program_that_ignores_its_channel_holds_up_no_sender)
{
	struct process peer = connect_sleepers();

	post_recv(&server, 0, 8);
	post_recv(&server, 0, 8);
	for (int i = 0; i < 3; i++)
		have_done(peer, SEND);
	ck_assert_int_eq(ibv_poll_cq(server.id->recv_cq, 4, (struct ibv_wc[4]){ 0 }), 3);
	part_from(peer);
}

TEST(sends_that_were_delivered_neither_fill_the_queue_nor_are_flushed)
{
	struct process peer = connect_sleepers();

	for (int i = 0; i < 3 * DEPTH; i++) {
		start_send(&server, 0);
		have_done(peer, TAKE_ONE);
	}
	assert_ok(rdma_disconnect(server.id));
	ck_assert_int_eq(ibv_poll_cq(server.id->send_cq, 1, &(struct ibv_wc){ 0 }), 0);
	part_from(peer);
}

TEST(destroying_a_cq_takes_its_event_off_the_channel)
{
	struct process peer = connect_sleepers();
	struct ibv_comp_channel *channel = server.id->recv_cq_channel;

	have_done(peer, SEND);
	ck_assert(is_readable(channel->fd, PATIENCE_MS));
	assert_ok(ibv_destroy_qp(server.id->qp));
	assert_ok(ibv_destroy_cq(server.id->recv_cq));
	ck_assert(!is_readable(channel->fd, 0));
	part_from(peer);
}

TEST(a_stranger_cannot_make_a_channel_readable)
{
	struct process peer = connect_sleepers();
	int fd = server.id->recv_cq_channel->fd, stranger = socket(AF_UNIX, SOCK_DGRAM, 0);
	struct sockaddr_un name;
	socklen_t length = sizeof(name);

	assert_ok(getsockname(fd, (struct sockaddr *)&name, &length));
	for (size_t size = 0; size <= 16; size++)
		ck_assert_int_eq(sendto(stranger, (uint32_t[4]){ 0, 1 }, size, 0,
					(struct sockaddr *)&name, length),
				 size);
	ck_assert(!is_readable(fd, 0));
	part_from(peer);
}

/*
 * To its owner this looks like a peer that has claimed the arming, and was killed before sending.
 */
TEST(an_event_still_comes_when_a_peer_spoils_the_board)
{
	struct process peer = connect_sleepers();

	have_done(peer, SPOIL_BOARDS);
	for (int i = 0; i < 2; i++) {
		have_done(peer, SEND);
		take_and_prepare(&server);
	}
	part_from(peer);
}

TEST(an_event_still_comes_when_a_peer_cannot_send_its_token)
{
	struct process peer = connect_sleepers();

	have_done(peer, BLOCK_TOKENS);
	for (int i = 0; i < WARM_UP_MESSAGES; i++) {
		have_done(peer, SEND);
		take_and_prepare(&server);
	}
	part_from(peer);
}

/*
 * Afterwards the peer has written a message and claimed the arming, and has yet to send the token.
 */
static struct process stall_a_claimer(void)
{
	struct process peer = connect_sleepers();

	/* While our loop has yet to answer an earlier doorbell, the peer sends no datagram. */
	for (tell(peer.fd, SEND_AND_STALL); !hear(peer.fd); tell(peer.fd, SEND_AND_STALL))
		take_and_prepare(&server);
	return peer;
}

static void resume_claimer(struct process peer)
{
	tell(peer.fd, 0);
	hear(peer.fd);
}

TEST(a_claimer_that_stalls_gives_one_event_for_one_arming)
{
	struct process peer = stall_a_claimer();
	struct ibv_comp_channel *channel = server.id->recv_cq_channel;
	struct ibv_cq *cq;

	completion(server.id->recv_cq, IBV_WC_SUCCESS);
	ck_assert(is_readable(channel->fd, PATIENCE_MS));
	assert_ok(ibv_get_cq_event(channel, &cq, &(void *){ NULL }));
	ibv_ack_cq_events(cq, 1);
	post_recv(&server, 0, 8);
	arm(&server);
	resume_claimer(peer);
	ck_assert(!is_readable(channel->fd, 0));
	for (int i = 0; i < WARM_UP_MESSAGES; i++) {
		have_done(peer, SEND);
		take_and_prepare(&server);
	}
	part_from(peer);
}

TEST(a_claimer_that_is_killed_loses_no_event)
{
	kill_now(stall_a_claimer());
	take_message(&server);
}

TEST(a_claimer_that_stalls_until_the_cq_is_destroyed_leaves_the_channel_unreadable)
{
	struct process peer = stall_a_claimer();
	struct ibv_comp_channel *channel = server.id->recv_cq_channel;

	assert_ok(ibv_destroy_qp(server.id->qp));
	assert_ok(ibv_destroy_cq(server.id->recv_cq));
	resume_claimer(peer);
	ck_assert(!is_readable(channel->fd, 0));
	part_from(peer);
}

static void *accept_second(void *unused)
{
	accept_next(&second);
	return NULL;
}

/* A new thread's QP is in a shard of its own, whose lock the DREQ has to take. */
TEST(a_claimed_cq_can_be_shared_with_another_shard_while_a_dreq_waits)
{
	struct process peer = connect_sleepers();
	struct ibv_qp_init_attr init = { .cap = { 1, 1, 1, 1 }, .qp_type = IBV_QPT_RC };
	pthread_t thread;

	tell(peer.fd, CONNECT_AGAIN);
	assert_ok(pthread_create(&thread, NULL, accept_second, NULL));
	assert_ok(pthread_join(thread, NULL));
	hear(peer.fd);
	for (int i = 0; i < WARM_UP_MESSAGES; i++) {
		have_done(peer, SEND);
		take_and_prepare(&server);
	}
	init.send_cq = server.id->recv_cq;
	init.recv_cq = second.id->recv_cq;
	have_done(peer, SEND_AND_DISCONNECT_UNHEARD);
	ck_assert_ptr_nonnull(ibv_create_qp(server.id->pd, &init));
	take_message(&server);
	kill_now(peer);
}
