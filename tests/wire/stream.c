/*
 * stream server|client ADDRESS: an endless stream of sends, writes, reads and atomics, in which
 * both ends check that nothing is lost or repeated. The client prints a line for every 8 rounds.
 * On SIGTERM it prints its longest pause and disconnects, and both ends exit with 0.
 *
 * In round n the client writes a pattern, reads it back, adds 1 to a counter, and sends n. When the
 * server gets n, it checks the write.
 */
#include <error.h>
#include <inttypes.h>
#include <rdma/rdma_verbs.h>
#include <signal.h>
#include <stdio.h>

#include "base/clock.h"

enum { WORDS = 1500, ROUNDS_IN_FLIGHT = 4, RECEIVES = 8, SLOTS = 16, STEPS = 4 };

static struct memory {
	uint64_t counter;
	struct slot {
		uint64_t written[WORDS], read[WORDS], fetched, round;
	} slots[SLOTS];
} memory;

struct target {
	uint64_t address;
	uint32_t rkey;
};

static struct rdma_cm_id *id;
static struct ibv_mr *mr;
static volatile sig_atomic_t is_stopping;

#define MUST(condition) ((condition) ? (void)0 : error(1, errno, "failed: %s", #condition))

static struct slot *slot_of(uint64_t round)
{
	return &memory.slots[round % SLOTS];
}

static bool has_pattern(const uint64_t *words, uint64_t round)
{
	for (unsigned i = 0; i < WORDS; i++)
		if (words[i] != round * WORDS + i)
			return false;
	return true;
}

static void open_id(const char *address, int flags)
{
	struct ibv_qp_init_attr init = { .cap = { STEPS * ROUNDS_IN_FLIGHT, RECEIVES, 1, 1 },
					 .sq_sig_all = 1 };
	struct rdma_addrinfo hints = { .ai_flags = flags, .ai_port_space = RDMA_PS_TCP }, *info;

	MUST(!rdma_getaddrinfo(address, "7472", &hints, &info));
	MUST(!rdma_create_ep(&id, info, NULL, &init));
	rdma_freeaddrinfo(info);
	mr = ibv_reg_mr(id->pd, &memory, sizeof(memory),
			IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ |
				IBV_ACCESS_REMOTE_ATOMIC);
	MUST(mr);
}

static void post_receive(uint64_t round)
{
	MUST(!rdma_post_recv(id, NULL, &slot_of(round)->round, sizeof(round), mr));
}

/* Returns false once the client has sent its last message, which is empty. */
static bool check_arrival(uint64_t round)
{
	struct ibv_wc wc;

	MUST(rdma_get_recv_comp(id, &wc) == 1 && wc.status == IBV_WC_SUCCESS);
	if (!wc.byte_len)
		return false;
	MUST(slot_of(round)->round == round && has_pattern(slot_of(round)->written, round));
	post_receive(round + RECEIVES);
	return true;
}

static void serve(const char *address)
{
	struct ibv_qp_attr short_rnr_wait = { .min_rnr_timer = 12 };
	struct rdma_cm_id *listener;
	struct target target = { 0 };
	uint64_t round = 0;

	open_id(address, RAI_PASSIVE);
	listener = id;
	MUST(!rdma_listen(listener, 1));
	puts("listening");
	MUST(!rdma_get_request(listener, &id));
	for (unsigned i = 0; i < RECEIVES; i++)
		post_receive(i);
	target.address = (uintptr_t)&memory;
	target.rkey = mr->rkey;
	MUST(!rdma_accept(id, &(struct rdma_conn_param){ &target, sizeof(target), 8, 8,
							 .rnr_retry_count = 7 }));
	MUST(!ibv_modify_qp(id->qp, &short_rnr_wait, IBV_QP_MIN_RNR_TIMER));
	while (check_arrival(round))
		round++;
	MUST(memory.counter == round);
	printf("%" PRIu64 " rounds\n", round);
}

static uint64_t remote(const struct target *target, const void *local)
{
	return target->address + ((const char *)local - (const char *)&memory);
}

static void post_round(const struct target *target, uint64_t round)
{
	struct slot *slot = slot_of(round);
	struct ibv_sge sge = { (uintptr_t)&slot->fetched, sizeof(slot->fetched), mr->lkey };
	struct ibv_send_wr add = { .sg_list = &sge,
				   .num_sge = 1,
				   .opcode = IBV_WR_ATOMIC_FETCH_AND_ADD,
				   .wr.atomic = { target->address, 1, 0, target->rkey } },
			   *bad;

	for (unsigned i = 0; i < WORDS; i++)
		slot->written[i] = round * WORDS + i;
	slot->round = round;
	MUST(!rdma_post_write(id, NULL, slot->written, sizeof(slot->written), mr, 0,
			      remote(target, slot->written), target->rkey));
	MUST(!rdma_post_read(id, NULL, slot->read, sizeof(slot->read), mr, 0,
			     remote(target, slot->written), target->rkey));
	MUST(!ibv_post_send(id->qp, &add, &bad));
	MUST(!rdma_post_send(id, NULL, &slot->round, sizeof(round), mr, 0));
}

static void await_completions(unsigned count)
{
	struct ibv_wc wc;

	while (count--)
		MUST(rdma_get_send_comp(id, &wc) == 1 && wc.status == IBV_WC_SUCCESS);
}

static void stop(int number)
{
	is_stopping = true;
}

static void stream(const char *address)
{
	uint64_t posted = 0, done = 0, last_ns, longest_ns = 0;
	struct target target;

	sigaction(SIGTERM, &(struct sigaction){ .sa_handler = stop, .sa_flags = SA_RESTART }, NULL);
	open_id(address, 0);
	MUST(!rdma_connect(id, &(struct rdma_conn_param){ NULL, 0, 8, 8, .retry_count = 7,
							  .rnr_retry_count = 7 }));
	memcpy(&target, id->event->param.conn.private_data, sizeof(target));
	for (last_ns = clock_now_ns(); !is_stopping || done < posted;) {
		if (!is_stopping && posted - done < ROUNDS_IN_FLIGHT) {
			post_round(&target, posted++);
			continue;
		}
		await_completions(STEPS);
		MUST(has_pattern(slot_of(done)->read, done) && slot_of(done)->fetched == done);
		longest_ns = MAX(longest_ns, clock_now_ns() - last_ns);
		last_ns = clock_now_ns();
		if (++done % 8 == 0)
			printf("round %" PRIu64 "\n", done);
	}
	MUST(!rdma_post_send(id, NULL, &memory, 0, mr, 0));
	await_completions(1);
	printf("%" PRIu64 " rounds, longest pause %" PRIu64 " ms\n", done, longest_ns / NS_PER_MS);
}

int main(int argc, char **argv)
{
	if (argc != 3)
		error(2, 0, "usage: stream server|client ADDRESS");
	setlinebuf(stdout);
	(strcmp(argv[1], "server") == 0 ? serve : stream)(argv[2]);
	return 0;
}
