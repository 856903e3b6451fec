/* Stream rsockets: data, connections and their ends. contract/sockets.c has what librdmacm does. */
#include <fcntl.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "pairs.h"

enum { TOTAL = 3 << 20 };

static uint8_t pattern[TOTAL];

static size_t next_size(unsigned *seed, size_t left)
{
	size_t size = 1 + rand_r(seed) % (rand_r(seed) % 4 ? 100 : 100000);

	return size < left ? size : left;
}

static void *send_pattern(void *fd)
{
	unsigned seed = 1;

	for (size_t done = 0, size; done < TOTAL; done += size) {
		size = next_size(&seed, TOTAL - done);
		if (rsend(*(int *)fd, pattern + done, size, 0) != (ssize_t)size)
			ck_abort_msg("send: %s", strerror(errno));
	}
	assert_ok(rshutdown(*(int *)fd, SHUT_WR));
	return NULL;
}

static void *receive_pattern(void *fd)
{
	uint8_t *copy = malloc(TOTAL + 1);
	unsigned seed = 2;
	size_t done = 0;
	ssize_t size;

	while ((size = rrecv(*(int *)fd, copy + done, next_size(&seed, TOTAL + 1 - done), 0)) > 0)
		done += size;
	ck_assert_int_eq(size, 0);
	ck_assert_uint_eq(done, TOTAL);
	ck_assert(memcmp(copy, pattern, TOTAL) == 0);
	free(copy);
	return NULL;
}

static void exchange_patterns(bool has_small_queues)
{
	pthread_t threads[4];

	fill(pattern, TOTAL, 0);
	listening = rsocket(AF_INET, SOCK_STREAM, 0);
	near = rsocket(AF_INET, SOCK_STREAM, 0);
	for (int i = 0; i < 2 * has_small_queues; i++) {
		set_option(i ? near : listening, SOL_RDMA, RDMA_SQSIZE, 1);
		set_option(i ? near : listening, SOL_RDMA, RDMA_RQSIZE, 1);
		set_option(i ? near : listening, SOL_SOCKET, i ? SO_SNDBUF : SO_RCVBUF, 1501);
	}
	make_pair();
	for (int i = 0; i < 4; i++)
		assert_ok(pthread_create(&threads[i], NULL, i < 2 ? send_pattern : receive_pattern,
					 i % 2 ? &near : &far));
	for (int i = 0; i < 4; i++)
		assert_ok(pthread_join(threads[i], NULL));
}

LOOP_TEST(four_threads_keep_both_directions_whole, 2)
{
	exchange_patterns(_i);
}
END_TEST

static int (*post_on_device)(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad);
static _Atomic unsigned sends_posted;

static int post_as_iwarp(struct ibv_qp *qp, struct ibv_send_wr *first, struct ibv_send_wr **bad)
{
	for (struct ibv_send_wr *wr = first; wr; wr = wr->next) {
		if (wr->opcode != IBV_WR_SEND && wr->opcode != IBV_WR_RDMA_WRITE)
			ck_abort_msg("iWARP has no opcode %d", wr->opcode);
		sends_posted += wr->opcode == IBV_WR_SEND;
	}
	return post_on_device(qp, first, bad);
}

/* Returns the context of the software device, whose sends now go through @post. */
static struct ibv_context *intercept_sends(__typeof__(post_on_device) post)
{
	struct ibv_context **devices = rdma_get_devices(NULL), *context;

	ck_assert_ptr_nonnull(devices);
	context = devices[0];
	post_on_device = context->ops.post_send;
	context->ops.post_send = post;
	rdma_free_devices(devices);
	return context;
}

/* The software device stands in for an iWARP one: it says that it is, and has no immediate data. */
static void pretend_to_be_iwarp(void)
{
	intercept_sends(post_as_iwarp)->device->transport_type = IBV_TRANSPORT_IWARP;
}

LOOP_TEST(streams_work_on_iwarp, 2)
{
	pretend_to_be_iwarp();
	exchange_patterns(_i);
	ck_assert_uint_gt(sends_posted, 0);
}
END_TEST

static int post_if_patient(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
	struct ibv_qp_attr attr;

	assert_ok(ibv_query_qp(qp, &attr, IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT,
			       &(struct ibv_qp_init_attr){ 0 }));
	ck_assert_double_gt(4.096e-6 * (1U << attr.timeout) * (attr.retry_cnt + 1), 15 * 60);
	sends_posted++;
	return post_on_device(qp, wr, bad);
}

/* A peer on another host is silent while it is stopped. */
TEST(both_ends_bear_silence_for_as_long_as_tcp_does)
{
	intercept_sends(post_if_patient);
	make_pair();
	ck_assert_uint_ge(sends_posted, 1);
	ck_assert_int_eq(rwrite(far, "x", 1), 1);
}
END_TEST

static int (*poll_on_device)(struct ibv_cq *cq, int count, struct ibv_wc *wc);
static _Thread_local struct ibv_qp *last_poster;
static struct ibv_qp *_Atomic slow_qp;
static _Atomic bool refuses_posts;
static _Atomic int sends_completed;

static int post_or_refuse(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
	if (qp == slow_qp && refuses_posts)
		return ENOTCONN;
	last_poster = qp;
	sends_posted++;
	return post_on_device(qp, wr, bad);
}

/* The completions of slow_qp are as late as they can be: they show only once it has stopped. */
static int poll_late(struct ibv_cq *cq, int count, struct ibv_wc *wc)
{
	struct ibv_qp *qp = slow_qp;

	if (qp && cq == qp->recv_cq && qp->state != IBV_QPS_ERR)
		return 0;
	count = poll_on_device(cq, count, wc);
	for (int i = 0; i < count; i++)
		sends_completed += wc[i].opcode == IBV_WC_RDMA_WRITE;
	return count;
}

static void await_send_completions(void)
{
	while (sends_completed != (int)sends_posted)
		rpoll((struct pollfd[]){ { near, POLLERR }, { far, POLLERR } }, 2, 1);
}

/* In round 0 DISCONNECTED ends the connection, and in round 1 a post that fails, as on iWARP. */
LOOP_TEST(data_is_kept_when_the_end_of_the_connection_overtakes_its_completions, 2)
{
	struct ibv_context *context = intercept_sends(post_or_refuse);
	struct ibv_qp *far_qp;
	char text[8] = "";

	poll_on_device = context->ops.poll_cq;
	context->ops.poll_cq = poll_late;
	make_pair();
	ck_assert_int_eq(rwrite(far, "x", 1), 1);
	far_qp = last_poster;
	await_send_completions();
	slow_qp = far_qp;

	ck_assert_int_eq(rwrite(near, "last", 4), 4);
	assert_ok(rshutdown(near, SHUT_WR));
	await_send_completions();
	refuses_posts = _i;
	if (refuses_posts)
		ck_assert_int_eq(rwrite(far, "x", 1), -1);
	else
		assert_ok(rclose(near));
	ck_assert_int_eq(rrecv(far, text, sizeof(text), MSG_WAITALL), 4);
	ck_assert_str_eq(text, "last");
	ck_assert_int_eq(rread(far, text, 1), 0);
}
END_TEST

static size_t fill_up(int fd)
{
	size_t done = 0;
	ssize_t size;

	while ((size = rsend(fd, pattern + done, TOTAL - done, MSG_DONTWAIT)) > 0 &&
	       done + size < TOTAL)
		done += size;
	assert_fails(size, EAGAIN);
	return done;
}

TEST(a_full_stream_is_writable_again_once_it_is_read)
{
	size_t size;

	make_pair();
	size = fill_up(near);
	while (poll_one(near, POLLOUT, QUIET_MS))
		size += fill_up(near);
	ck_assert_uint_eq(size, 128 << 10);
	ck_assert_int_eq(rrecv(far, NULL, size, MSG_WAITALL | MSG_TRUNC), size);
	ck_assert_int_eq(poll_one(near, POLLOUT, PATIENCE_MS), POLLOUT);
}
END_TEST

TEST(sending_after_an_end_is_a_broken_pipe)
{
	make_pair();
	assert_ok(rshutdown(near, SHUT_WR));
	assert_fails(rsend(near, "x", 1, 0), EPIPE);
	assert_ok(rclose(near));
	ck_assert_int_eq(poll_one(far, 0, PATIENCE_MS), POLLHUP);
	assert_fails(rsend(far, "x", 1, 0), EPIPE);
	assert_fails(rsend(near, "x", 1, 0), EBADF);
	assert_fails(rsend(listening, "x", 1, 0), ENOTCONN);
}
END_TEST

TEST(both_ends_know_both_addresses_in_their_own_family)
{
	union address theirs, ours;
	socklen_t size = sizeof(theirs);

	near = rsocket(AF_INET6, SOCK_STREAM, 0);
	assert_fails(rgetpeername(near, &theirs.any, &size), ENOTCONN);
	assert_fails(rconnect(near, ip("127.0.0.1", 1), sizeof(theirs)), EAFNOSUPPORT);
	connect_near("::ffff:127.0.0.1", start_listening("127.0.0.1", 1));
	far = raccept(listening, &theirs.any, &size);
	ck_assert_uint_eq(size, sizeof(theirs.v4));
	ck_assert_mem_eq(&theirs, ip("127.0.0.1", port_of(near)), size);
	assert_ok(rgetpeername(near, &ours.any, &(socklen_t){ sizeof(ours) }));
	ck_assert_mem_eq(&ours, ip("::ffff:127.0.0.1", port_of(far)), sizeof(ours.v6));
	assert_fails(rconnect(near, &ours.any, sizeof(ours)), EISCONN);
}
END_TEST

TEST(af_ib_has_streams)
{
	struct sockaddr *address = ib("::1", RDMA_IB_IP_PS_TCP | 18000, UINT64_MAX);
	char text[3];

	listening = rsocket(AF_IB, SOCK_STREAM, 0);
	near = rsocket(AF_IB, SOCK_STREAM, 0);
	assert_ok(rbind(listening, address, sizeof(union address)) || rlisten(listening, 1) ||
		  rconnect(near, address, sizeof(union address)));
	ck_assert_int_eq(rwrite(near, "ib", 3), 3);
	ck_assert_int_eq(rread(raccept(listening, NULL, NULL), text, 3), 3);
	ck_assert_str_eq(text, "ib");
}
END_TEST

TEST(requests_beyond_the_backlog_wait_their_turn)
{
	struct sockaddr *address = ip("127.0.0.1", start_listening("127.0.0.1", 1));
	struct pollfd clients[6];

	for (int i = 0; i < COUNT(clients); i++) {
		clients[i] = (struct pollfd){ rsocket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0),
					      POLLOUT };
		assert_fails(rconnect(clients[i].fd, address, sizeof(union address)), EINPROGRESS);
	}
	ck_assert_int_eq(poll_one(clients[1].fd, POLLOUT, PATIENCE_MS), POLLOUT);
	ck_assert_int_eq(poll_one(clients[2].fd, POLLOUT, QUIET_MS), 0);
	assert_fails(rconnect(clients[2].fd, address, sizeof(union address)), EALREADY);
	ck_assert_int_ge(raccept(listening, NULL, NULL), 0);
	ck_assert_int_eq(poll_one(clients[2].fd, POLLOUT, PATIENCE_MS), POLLOUT);
	assert_ok(rconnect(clients[2].fd, address, sizeof(union address)));

	assert_ok(rclose(listening));
	ck_assert(poll_one(clients[2].fd, POLLIN, PATIENCE_MS) & POLLHUP);
	ck_assert(poll_one(clients[5].fd, POLLOUT, PATIENCE_MS) & POLLERR);
}
END_TEST

TEST(a_request_that_is_no_rsockets_is_refused)
{
	start_connecting(&client, ip("127.0.0.1", start_listening("127.0.0.1", 1)));
	expect(&client, RDMA_CM_EVENT_REJECTED, 28);
}
END_TEST

/* Blocking */

static void ignore(int signal)
{
}

static void *read_far(void *unused)
{
	return (void *)(intptr_t)(rread(far, &(char){ 0 }, 1) == 1 ? 0 : errno);
}

LOOP_TEST(a_blocked_read_ends_as_a_kernel_call_would, 4)
{
	enum { INTERRUPTED, RESTARTED, CANCELLED, CLOSED };
	void *const outcomes[] = { (void *)EINTR, NULL, PTHREAD_CANCELED, (void *)EBADF }, *outcome;
	pthread_t reader;

	make_pair();
	sigaction(SIGUSR1,
		  &(struct sigaction){ .sa_handler = ignore,
				       .sa_flags = _i == RESTARTED ? SA_RESTART : 0 },
		  NULL);
	assert_ok(pthread_create(&reader, NULL, read_far, NULL));
	await_sleep();
	if (_i == CANCELLED)
		pthread_cancel(reader);
	else if (_i == CLOSED)
		assert_ok(rclose(far));
	for (int i = 0; pthread_tryjoin_np(reader, &outcome); i++, await_sleep()) {
		pthread_kill(reader, _i <= RESTARTED ? SIGUSR1 : 0);
		if (_i == RESTARTED && i == 50)
			ck_assert_int_eq(rwrite(near, "x", 1), 1);
	}
	ck_assert_ptr_eq(outcome, outcomes[_i]);
	ck_assert_int_eq(rclose(far), -(_i == CLOSED));
}
END_TEST

TEST(a_timeout_ends_a_read_or_an_accept)
{
	listening = rsocket(AF_INET, SOCK_STREAM, 0);
	make_pair();
	for (int i = 0; i < 2; i++)
		assert_ok(rsetsockopt(i ? far : listening, SOL_SOCKET, SO_RCVTIMEO,
				      &(struct timeval){ 0, 20000 }, sizeof(struct timeval)));
	assert_fails(rread(far, &(char){ 0 }, 1), EAGAIN);
	assert_fails(raccept(listening, NULL, NULL), EAGAIN);
}
END_TEST

/* Peers that stop, die or leave */

static void read_when_told(int parent, uint16_t port)
{
	near = rsocket(AF_INET, SOCK_STREAM, 0);
	set_option(near, SOL_SOCKET, SO_RCVBUF, TOTAL);
	connect_and_idle(parent, port);
	receive_pattern(&near);
}

/* More than a link holds, so that some is still ours when the peer is stopped. */
static void send_all_to_stopped(struct process peer)
{
	far = raccept(listening, NULL, NULL);
	stop(peer);
	ck_assert_int_eq(rsend(far, pattern, TOTAL, 0), TOTAL);
}

LOOP_TEST(closing_does_not_wait_for_a_stopped_peer_which_still_gets_all, 2)
{
	struct process peer;
	time_t start;

	fill(pattern, TOTAL, 0);
	listening = rsocket(AF_INET, SOCK_STREAM, 0);
	set_option(listening, SOL_SOCKET, SO_SNDBUF, TOTAL);
	peer = spawn(read_when_told, start_listening("127.0.0.1", 1));
	send_all_to_stopped(peer);
	assert_ok(rfcntl(far, F_SETFL, _i ? O_NONBLOCK : 0));
	start = time(NULL);
	assert_ok(rclose(far));
	ck_assert_int_lt(time(NULL) - start, PATIENCE_MS / 1000);
	kill(peer.pid, SIGCONT);
	tell(peer.fd, 0);
	join(peer);
}
END_TEST

TEST(a_peer_that_is_killed_resets_the_stream)
{
	struct process peer = spawn(connect_and_idle, start_listening("127.0.0.1", 1));

	far = raccept(listening, NULL, NULL);
	stop(peer);
	fill_up(far);
	kill_now(peer);
	assert_fails(rread(far, pattern, 1), ECONNRESET);
	assert_fails(rwrite(far, pattern, 1), ECONNRESET);
	assert_ok(rclose(far));
}
END_TEST

static void send_and_exit(int parent, uint16_t port)
{
	near = rsocket(AF_INET, SOCK_STREAM, 0);
	set_option(near, SOL_SOCKET, SO_SNDBUF, TOTAL);
	connect_near("127.0.0.1", port);
	ck_assert_int_eq(rsend(near, pattern, TOTAL, 0), TOTAL);
	exit(0);
}

TEST(what_is_sent_just_before_an_exit_arrives)
{
	fill(pattern, TOTAL, 0);
	listening = rsocket(AF_INET, SOCK_STREAM, 0);
	set_option(listening, SOL_SOCKET, SO_RCVBUF, TOTAL);
	join(spawn(send_and_exit, start_listening("127.0.0.1", 1)));
	far = raccept(listening, NULL, NULL);
	receive_pattern(&far);
}
END_TEST

TEST(the_exit_of_a_child_that_skipped_the_fork_handlers_ends_no_stream)
{
	make_pair();
	settle();
	exit_in_raw_child();
	ck_assert_int_eq(poll_one(far, POLLIN, QUIET_MS), 0);
	ck_assert_int_eq(rwrite(near, "x", 1), 1);
	ck_assert_int_eq(rread(far, &(char){ 0 }, 1), 1);
}

static void listen_and_exit(int parent, uint16_t unused)
{
	tell(parent, start_listening("127.0.0.1", 1));
	ck_assert_int_eq(poll_one(listening, POLLIN, PATIENCE_MS), POLLIN);
	hear(parent);
	exit(0);
}

TEST(an_exit_resets_a_connection_that_was_never_accepted)
{
	struct process server_process = spawn(listen_and_exit, 0);

	connect_near("127.0.0.1", hear(server_process.fd));
	tell(server_process.fd, 0);
	join(server_process);
	assert_fails(rread(near, &(char){ 0 }, 1), ECONNRESET);
}

static void send_when_told_and_exit(int parent, uint16_t port)
{
	near = rsocket(AF_INET, SOCK_STREAM, 0);
	set_option(near, SOL_SOCKET, SO_SNDBUF, TOTAL);
	connect_and_idle(parent, port);
	ck_assert_int_eq(rsend(near, pattern, TOTAL, 0), TOTAL);
	tell(parent, 0);
	exit(0);
}

static void accept_and_read(int parent, uint16_t unused)
{
	listening = rsocket(AF_INET, SOCK_STREAM, 0);
	set_option(listening, SOL_SOCKET, SO_RCVBUF, TOTAL);
	tell(parent, start_listening("127.0.0.1", 1));
	far = raccept(listening, NULL, NULL);
	tell(parent, 0);
	receive_pattern(&far);
}

TEST(an_exit_waits_for_a_stopped_peer_that_lacks_data)
{
	struct process reader, writer;

	fill(pattern, TOTAL, 0);
	reader = spawn(accept_and_read, 0);
	writer = spawn(send_when_told_and_exit, hear(reader.fd));
	hear(reader.fd);
	stop(reader);
	tell(writer.fd, 0);
	hear(writer.fd);
	/* Longer than rclose() waits. */
	usleep(2500000);
	kill(reader.pid, SIGCONT);
	join(reader);
	join(writer);
}
END_TEST

static void close_inherited(int parent, uint16_t port)
{
	assert_fails(rwrite(near, "x", 1), EBADF);
	ck_assert_int_eq(poll_one(near, POLLOUT, 0), POLLNVAL);
	assert_ok(rclose(near) || rclose(far) || rclose(listening));
	exit(0);
}

TEST(a_forked_child_leaves_its_parents_sockets_alone)
{
	make_pair();
	/* The child has no service thread, so an event that it was fetching would seem leaked. */
	await_sleep();
	join(spawn(close_inherited, 0));
	ck_assert_int_eq(rwrite(near, "x", 1), 1);
	ck_assert_int_eq(rread(far, pattern, 9), 1);
}
END_TEST

/* A peer that speaks the protocol by hand */

static void start_by_hand(void)
{
	uint8_t hello[40] = { 1, 0, 0, 16, [23] = 2 };

	route_to(&client, ip("127.0.0.1", start_listening("127.0.0.1", 1)));
	add_qp(&client);
	*(uint64_t *)&hello[8] = htobe64((uintptr_t)client.buffer);
	*(uint32_t *)&hello[16] = htobe32(client.mr->rkey);
	memcpy(&hello[24], &hello[8], 16);
	post_recv(&client, 64, sizeof(uint32_t));
	assert_ok(rdma_connect(
		client.id, &(struct rdma_conn_param){ hello, sizeof(hello), .retry_count = 1 }));
	expect(&client, RDMA_CM_EVENT_ESTABLISHED, 0);
	far = raccept(listening, NULL, NULL);
}

static void connect_by_hand(void)
{
	start_by_hand();
	completion(client.id->recv_cq, IBV_WC_SUCCESS);
}

TEST(a_librdmacm_peer_that_leaves_without_a_word_ends_the_data)
{
	connect_by_hand();
	assert_ok(rdma_disconnect(client.id));
	ck_assert_int_eq(rread(far, pattern, 1), 0);
}
END_TEST

TEST(on_iwarp_an_acceptor_sends_nothing_before_the_connector_has)
{
	struct ibv_sge empty_data = { .length = sizeof(uint32_t) };
	struct ibv_send_wr wr = { .sg_list = &empty_data, .num_sge = 1, .opcode = IBV_WR_SEND };

	pretend_to_be_iwarp();
	start_by_hand();
	assert_fails(rsend(far, "x", 1, MSG_DONTWAIT), EAGAIN);
	assert_ok(rshutdown(far, SHUT_WR));
	ck_assert_uint_eq(sends_posted, 0);

	post_recv(&client, 128, sizeof(uint32_t));
	empty_data.addr = (uintptr_t)memset(client.buffer + 256, 0, sizeof(uint32_t));
	empty_data.lkey = client.mr->lkey;
	assert_ok(ibv_post_send(client.id->qp, &wr, &(struct ibv_send_wr *){ NULL }));
	completion(client.id->recv_cq, IBV_WC_SUCCESS);
}
END_TEST

TEST(a_peer_that_claims_more_than_was_offered_is_cut_off)
{
	struct ibv_send_wr wr = { .opcode = IBV_WR_RDMA_WRITE_WITH_IMM,
				  .imm_data = htonl((128 << 10) + 1) };

	connect_by_hand();
	assert_ok(ibv_post_send(client.id->qp, &wr, &(struct ibv_send_wr *){ NULL }));
	assert_fails(rread(far, pattern, TOTAL), EPROTO);
	expect(&client, RDMA_CM_EVENT_DISCONNECTED, 0);
}
END_TEST

TEST(a_keepalive_finds_that_the_peers_qp_has_stopped_answering)
{
	listening = rsocket(AF_INET, SOCK_STREAM, 0);
	set_option(listening, SOL_SOCKET, SO_KEEPALIVE, 1);
	set_option(listening, IPPROTO_TCP, TCP_KEEPIDLE, 1);
	connect_by_hand();
	assert_ok(ibv_modify_qp(client.id->qp, &(struct ibv_qp_attr){ .qp_access_flags = 0 },
				IBV_QP_ACCESS_FLAGS));
	assert_fails(rread(far, pattern, 1), ECONNRESET);
}
END_TEST

TEST(a_keepalive_gives_up_on_a_peer_that_stays_silent)
{
	struct process peer = spawn(connect_and_idle, start_listening("127.0.0.1", 1));

	far = raccept(listening, NULL, NULL);
	stop(peer);
	set_option(far, IPPROTO_TCP, TCP_KEEPIDLE, 1);
	set_option(far, IPPROTO_TCP, TCP_KEEPINTVL, 1);
	set_option(far, IPPROTO_TCP, TCP_KEEPCNT, 1);
	set_option(far, SOL_SOCKET, SO_KEEPALIVE, 1);
	assert_fails(rread(far, pattern, 1), ETIMEDOUT);
	kill_now(peer);
}
END_TEST

/* Mappings */

TEST(writes_land_in_the_mappings_that_their_offsets_name)
{
	static uint8_t first[1000], second[200000];

	fill(pattern, TOTAL, 0);
	near = rsocket(AF_INET, SOCK_STREAM, 0);
	set_option(near, SOL_RDMA, RDMA_IOMAPSIZE, 2);
	make_pair();
	ck_assert_int_eq(riomap(far, second, sizeof(second), PROT_WRITE, 0, 6000), 6000);
	ck_assert_int_eq(riomap(far, first, sizeof(first), PROT_WRITE, 0, 5000), 5000);
	assert_fails(riomap(far, pattern, 1, PROT_WRITE, 0, 0), ENOMEM);
	ck_assert_int_eq(rwrite(far, "m", 1) + rread(near, &(char){ 0 }, 1), 2);

	assert_fails((ssize_t)riowrite(near, pattern, 1, 4999, 0), EINVAL);
	ck_assert_uint_eq(riowrite(near, pattern, TOTAL, 5000, 0), sizeof(first) + sizeof(second));
	ck_assert_int_eq(rwrite(near, "w", 1) + rread(far, &(char){ 0 }, 1), 2);
	ck_assert_mem_eq(first, pattern, sizeof(first));
	ck_assert(memcmp(second, pattern + sizeof(first), sizeof(second)) == 0);

	/* Each takes the slot that the last has left, and more credits than there are at first. */
	for (int i = 0; i < 1000; i++) {
		assert_ok(riounmap(far, first, sizeof(first)));
		ck_assert_int_eq(riomap(far, first, sizeof(first), PROT_WRITE, 0, -1),
				 (uintptr_t)first);
		ck_assert_int_eq(rwrite(far, "m", 1) + rread(near, &(char){ 0 }, 1), 2);
	}
	ck_assert_uint_eq(riowrite(near, "z", 1, (uintptr_t)first, 0), 1);
	ck_assert_int_eq(rwrite(near, "w", 1) + rread(far, &(char){ 0 }, 1), 2);
	ck_assert_int_eq(first[0], 'z');
}
END_TEST
