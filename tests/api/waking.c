/* A program that sleeps on a completion channel, which its peer wakes directly. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/un.h>
#include <unistd.h>

#include "ends.h"
#include "process.h"

enum order { SEND, SEND_SOLICITED, TAKE_ONE, SPOIL_BOARDS, BLOCK_TOKENS, LEAVE };
enum { WARM_UP_MESSAGES = 4 };

/* Made before the fork, so that the parent can watch a channel of the child's. */
static int shared_epoll = -1;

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

static void obey(int parent, uint16_t port)
{
	connect_to(&client, ip("127.0.0.1", port));
	arm(&client);
	epoll_ctl(shared_epoll, EPOLL_CTL_ADD, client.id->recv_cq_channel->fd,
		  &(struct epoll_event){ .events = EPOLLIN });
	tell(parent, 0);
	for (enum order order; (order = hear(parent)) != LEAVE; tell(parent, 0)) {
		if (order == TAKE_ONE) {
			take_and_prepare(&client);
		} else if (order == SPOIL_BOARDS) {
			spoil_boards();
		} else if (order == BLOCK_TOKENS) {
			block_tokens();
		} else {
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

/* To its owner this looks like a peer that has claimed the arming, and was killed before sending.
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

/* Giving up on a token takes longer than PROMPT_MS. A busy host may delay some attempts. */
TEST(an_event_is_not_held_back_when_a_peer_cannot_send_its_token)
{
	enum { ATTEMPTS = 10, PROMPT_MS = 100 };
	struct process peer = connect_sleepers();
	int prompt = 0;

	have_done(peer, BLOCK_TOKENS);
	for (int i = 0; i < ATTEMPTS; i++) {
		have_done(peer, SEND);
		prompt += is_readable(server.id->recv_cq_channel->fd, PROMPT_MS);
		take_and_prepare(&server);
	}
	ck_assert_int_gt(prompt, ATTEMPTS / 2);
	part_from(peer);
}
