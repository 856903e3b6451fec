/* Messages between two processes that are too long for a link's ring. */
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "ends.h"
#include "process.h"
#include "sandbox.h"

enum { LONG = 2 << 20, SHORT = 32 << 10, DATA = 0x11, POISON = 0x66 };

/* The child's end is @client, and the parent's is @server. */
static struct {
	uint64_t address;
	uint32_t rkey;
} theirs;

static void start(struct end *end, enum ibv_wr_opcode opcode, struct ibv_sge *sges, int count)
{
	struct ibv_send_wr wr = { .sg_list = sges,
				  .num_sge = count,
				  .opcode = opcode,
				  .send_flags = IBV_SEND_SIGNALED,
				  .wr.rdma = { theirs.address, theirs.rkey } };

	assert_ok(ibv_post_send(end->id->qp, &wr, &(struct ibv_send_wr *){ NULL }));
}

static struct ibv_sge part(struct end *end, size_t offset, uint32_t length)
{
	return (struct ibv_sge){ (uintptr_t)end->buffer + offset, length, end->mr->lkey };
}

static void start_whole(struct end *end, enum ibv_wr_opcode opcode)
{
	start(end, opcode, (struct ibv_sge[]){ part(end, 0, LONG) }, 1);
}

static void meet(int fd)
{
	tell(fd, 0);
	hear(fd);
}

static void swap_keys(int fd, struct end *end)
{
	tell(fd, (uintptr_t)end->buffer);
	tell(fd, end->mr->rkey);
	theirs.address = hear(fd);
	theirs.rkey = hear(fd);
}

/* Connecting has posted a receive, which this uses up. */
static void use_first_receive(int fd, struct end *end)
{
	swap_keys(fd, end);
	start_whole(end, IBV_WR_RDMA_WRITE_WITH_IMM);
	completion(end->id->send_cq, IBV_WC_SUCCESS);
	completion(end->id->recv_cq, IBV_WC_SUCCESS);
	meet(fd);
}

static void join_parent(int parent, uint16_t port)
{
	connect_to(&client, ip("127.0.0.1", port));
	use_first_receive(parent, &client);
}

static struct process with_child(void (*body)(int parent, uint16_t port))
{
	struct process child = spawn(body, listen_at(ip("127.0.0.1", 0)));

	accept_next(&server);
	use_first_receive(child.fd, &server);
	return child;
}

static void expect_filled(const uint8_t *bytes, size_t size, unsigned salt)
{
	uint8_t *expected = malloc(size);

	fill(expected, size, salt);
	ck_assert(memcmp(bytes, expected, size) == 0);
	free(expected);
}

/* Data */

static const uint32_t lengths[] = { 1 << 20, (1 << 20) + 1, (1 << 20) + (200 << 10) + 3, LONG - 5 };
static const uint32_t first_pieces[] = { 0, 3, 100000, (1 << 20) - 2 };

/* Each request uses two pieces of the upper half of our buffer, and the lower half of theirs. */
static void use_every_opcode(int fd, struct end *end)
{
	uint8_t *own = end->buffer + LONG;

	for (int i = 0; i < COUNT(lengths) * COUNT(first_pieces); i++) {
		uint32_t length = lengths[i % COUNT(lengths)],
			 cut = first_pieces[i / COUNT(lengths)];
		struct ibv_sge sges[] = { part(end, LONG, cut),
					  part(end, LONG + cut, length - cut) };
		struct ibv_sge places[] = { part(end, 0, cut), part(end, cut, LONG - cut) };

		fill(own, length, i);
		assert_ok(rdma_post_recvv(end->id, NULL, places, 2));
		start(end, IBV_WR_SEND, sges, 2);
		completion(end->id->send_cq, IBV_WC_SUCCESS);
		ck_assert_uint_eq(completion(end->id->recv_cq, IBV_WC_SUCCESS).byte_len, length);
		expect_filled(end->buffer, length, i);
		meet(fd);

		fill(own, length, ~i);
		start(end, IBV_WR_RDMA_WRITE, sges, 2);
		completion(end->id->send_cq, IBV_WC_SUCCESS);
		memset(own, 0, LONG);
		start(end, IBV_WR_RDMA_READ, sges, 2);
		completion(end->id->send_cq, IBV_WC_SUCCESS);
		expect_filled(own, length, ~i);
		ck_assert_int_eq(own[length], 0);
		meet(fd);
	}
}

static void use_every_opcode_too(int parent, uint16_t port)
{
	join_parent(parent, port);
	use_every_opcode(parent, &client);
}

TEST(long_messages_arrive_whole_under_a_filter_that_kills_for_process_vm_calls)
{
	struct process child;

	kill_for(SYS_process_vm_readv);
	kill_for(SYS_process_vm_writev);
	child = with_child(use_every_opcode_too);
	use_every_opcode(child.fd, &server);
	join(child);
}

static void write_on_each_word(int parent, uint16_t port)
{
	join_parent(parent, port);
	for (uint64_t byte; (byte = hear(parent));) {
		memset(client.buffer, (int)byte, LONG);
		start_whole(&client, IBV_WR_RDMA_WRITE);
		completion(client.id->send_cq, IBV_WC_SUCCESS);
	}
}

static void await_last_byte(uint8_t value)
{
	while (__atomic_load_n(&server.buffer[LONG - 1], __ATOMIC_ACQUIRE) != value)
		sched_yield();
}

TEST(the_last_byte_of_a_long_write_lands_last)
{
	struct process child = with_child(write_on_each_word);

	for (int byte = 1; byte < 100; byte++) {
		tell(child.fd, byte);
		await_last_byte(byte);
		for (int i = LONG - 9; i >= 0; i -= 4096)
			if (server.buffer[i] != byte)
				ck_abort_msg("byte %d came after the last", i);
	}
	tell(child.fd, 0);
	join(child);
}

/* Taking memory back */

enum { BURST = 32, MOST_BURSTS = 100 };

static void start_burst(struct end *end, enum ibv_wr_opcode opcode)
{
	for (int i = 0; i < BURST; i++)
		start_whole(end, opcode);
}

/* Returns in the middle of a burst: its first request has completed, and its last has not. */
static void get_into_burst(struct end *end, enum ibv_wr_opcode opcode)
{
	struct ibv_wc others[BURST - 1];

	for (int i = 0; i < MOST_BURSTS; i++) {
		start_burst(end, opcode);
		completion(end->id->send_cq, IBV_WC_SUCCESS);
		if (ibv_poll_cq(end->id->send_cq, COUNT(others), others) < COUNT(others))
			return;
	}
	ck_abort_msg("every burst had ended before the test could interrupt it");
}

static void look_for_poison_when_told(int parent)
{
	hear(parent);
	ck_assert_ptr_null(memchr(client.buffer, POISON, LONG));
}

static void be_written_to(int parent, uint16_t port)
{
	join_parent(parent, port);
	look_for_poison_when_told(parent);
}

static void stop_while_reading(int parent, uint16_t port)
{
	join_parent(parent, port);
	hear(parent);
	get_into_burst(&client, IBV_WR_RDMA_READ);
	assert_ok(raise(SIGSTOP));
	look_for_poison_when_told(parent);
}

enum way { DEREGISTER, REREGISTER, FAIL_QP, RESET_QP, DESTROY_QP, WAY_COUNT };

static void take_back(enum way way)
{
	struct ibv_qp_attr attr = { .qp_state = way == FAIL_QP ? IBV_QPS_ERR : IBV_QPS_RESET };

	if (way == DEREGISTER)
		assert_ok(ibv_dereg_mr(server.mr));
	else if (way == REREGISTER)
		assert_ok(ibv_rereg_mr(server.mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL,
				       server.buffer + LONG, LONG, 0));
	else if (way == DESTROY_QP)
		rdma_destroy_qp(server.id);
	else
		assert_ok(ibv_modify_qp(server.id->qp, &attr, IBV_QP_STATE));
}

/* This goes backwards, so that it crosses any copy that is still going on. */
static void poison(void)
{
	for (int end = LONG; end; end -= 4096)
		memset(server.buffer + end - 4096, POISON, 4096);
}

/* Resume the child, and let both processes do all that they still mean to do. */
static void let_copies_end(struct process child)
{
	assert_ok(kill(child.pid, SIGCONT));
	await_sleep_with(child);
	usleep(20000);
}

static void expect_no_poison_in(struct process child)
{
	let_copies_end(child);
	tell(child.fd, 0);
	join(child);
}

/* The child is stopped before the WRITEs are posted, or is busy receiving them. */
LOOP_TEST(a_source_that_was_taken_back_is_not_read, 2 * WAY_COUNT)
{
	struct process child = with_child(be_written_to);

	memset(server.buffer, DATA, LONG);
	if (_i < WAY_COUNT) {
		stop(child);
		start_burst(&server, IBV_WR_RDMA_WRITE);
		await_sleep();
	} else {
		get_into_burst(&server, IBV_WR_RDMA_WRITE);
	}
	take_back(_i % WAY_COUNT);
	poison();
	expect_no_poison_in(child);
}

LOOP_TEST(nor_is_one_that_a_read_has_asked_for, WAY_COUNT)
{
	struct process child = with_child(stop_while_reading);

	memset(server.buffer, DATA, LONG);
	tell(child.fd, 0);
	while (!has_stopped_or_ended(child))
		usleep(1000);
	await_sleep();
	take_back(_i);
	poison();
	expect_no_poison_in(child);
}

static void start_short(size_t offset)
{
	uint64_t start_address = theirs.address;

	theirs.address += offset;
	start(&client, IBV_WR_RDMA_WRITE, (struct ibv_sge[]){ part(&client, 0, SHORT) }, 1);
	theirs.address = start_address;
}

/* The pauses between short WRITEs vary whether the library's thread in the parent is awake. */
static void write_until_refused(int parent, uint16_t port)
{
	struct ibv_wc wc = { 0 };
	bool is_short;

	join_parent(parent, port);
	is_short = hear(parent);
	memset(client.buffer, DATA, LONG);
	for (int i = 0; i < (is_short ? 1 : 4); i++)
		start_whole(&client, IBV_WR_RDMA_WRITE);
	for (int count = 0; !wc.status; count++) {
		/* If no answer comes, stop spinning, because the parent waits until we sleep. */
		for (int polls = 0; !ibv_poll_cq(client.id->send_cq, 1, &wc); polls++)
			if (polls > 10000)
				usleep(2000);
		if (is_short && count % 32 == 0)
			usleep(300);
		if (is_short)
			start_short(LONG - SHORT);
		else
			start_whole(&client, IBV_WR_RDMA_WRITE);
	}
	pause();
}

/* The writer makes long or short WRITEs, and is running, stopped or killed. */
LOOP_TEST(nothing_lands_in_a_target_that_was_taken_back, 2 * 3 * WAY_COUNT)
{
	struct process child = with_child(write_until_refused);

	tell(child.fd, _i >= 3 * WAY_COUNT);
	/* The writer posts another WRITE for each that lands, so one is always under way. */
	for (int landed = 0; landed < BURST + _i % WAY_COUNT; landed++) {
		__atomic_store_n(&server.buffer[LONG - 1], 0, __ATOMIC_RELAXED);
		await_last_byte(DATA);
	}
	assert_ok(kill(child.pid, (int[]){ SIGCONT, SIGSTOP, SIGKILL }[_i / WAY_COUNT % 3]));
	take_back(_i % WAY_COUNT);
	poison();
	let_copies_end(child);
	ck_assert_ptr_null(memchr(server.buffer, DATA, LONG));
	kill_now(child);
}

/* Errors */

static void read_and_then_break_a_rule(int parent, uint16_t port)
{
	join_parent(parent, port);
	hear(parent);
	start_whole(&client, IBV_WR_RDMA_READ);
	theirs.rkey++;
	start_whole(&client, IBV_WR_RDMA_WRITE);
	completion(client.id->send_cq, IBV_WC_SUCCESS);
	expect_filled(client.buffer, LONG, 0);
	completion(client.id->send_cq, IBV_WC_REM_ACCESS_ERR);
}

TEST(a_long_read_before_a_refused_request_succeeds)
{
	struct process child = with_child(read_and_then_break_a_rule);

	fill(server.buffer, LONG, 0);
	tell(child.fd, 0);
	join(child);
}

static void send_too_much(int parent, uint16_t port)
{
	join_parent(parent, port);
	memset(client.buffer, DATA, LONG);
	start_whole(&client, IBV_WR_SEND);
	completion(client.id->send_cq, IBV_WC_REM_INV_REQ_ERR);
}

TEST(a_long_send_stays_within_its_receive)
{
	struct process child = with_child(send_too_much);

	post_recv(&server, 0, LONG - 1);
	completion(server.id->recv_cq, IBV_WC_LOC_LEN_ERR);
	ck_assert_int_eq(server.buffer[LONG - 1], 0);
	join(child);
}
