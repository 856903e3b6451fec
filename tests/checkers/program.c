/*
 * A client and a server in two processes, for tests/scripts/checkers.sh to run under each checker.
 * It is correct, and frees all that it makes, unless its second argument plants a bug.
 *
 * usage: program ADDRESS [race | uninitialised]
 */
#include <pthread.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../../examples/example.h"

enum { SIZE = 512, ROUNDS = 20, THREADS = 2 };

struct message {
	uint64_t address;
	uint32_t rkey;
	uint8_t bytes[SIZE];
};

/* From malloc(), so that what nobody has written counts as uninitialised. */
struct memory {
	struct message in, out;
	uint8_t target[SIZE];
	uint64_t counter;
	uint8_t unused[1 << 17]; /* a region of many pages is registered in another way */
};

struct connection {
	struct rdma_cm_id *id;
	struct memory *memory;
	struct ibv_mr *mr;
};

static const char *address, *bug = "";

static void expect_bytes(const uint8_t *bytes, int value)
{
	for (int i = 0; i < SIZE; i++)
		must(bytes[i] == value, "the data");
}

static void post_receive(const struct connection *c)
{
	must(!rdma_post_recv(c->id, NULL, &c->memory->in, sizeof(struct message), c->mr), "post");
}

static void prepare(struct connection *c)
{
	c->memory = malloc(sizeof(*c->memory));
	c->mr = ibv_reg_mr(c->id->pd, c->memory, sizeof(*c->memory),
			   IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
				   IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC);
	must(c->mr, "ibv_reg_mr");
	c->memory->counter = 0;
	post_receive(c);
}

static void end(const struct connection *c)
{
	must(!rdma_disconnect(c->id) && !ibv_dereg_mr(c->mr), "ending");
	rdma_destroy_ep(c->id);
	free(c->memory);
}

/* The message's padding is never initialised, which an adapter does not mind. */
static void send_message(const struct connection *c, int value)
{
	struct message *out = &c->memory->out;

	out->address = (uintptr_t)c->memory;
	out->rkey = c->mr->rkey;
	memset(out->bytes, value, SIZE);
	finish(c->id, rdma_post_send(c->id, NULL, out, sizeof(*out), c->mr, 0), "send");
}

static void add_one(const struct connection *c, const struct message *peer)
{
	struct ibv_sge sge = { (uintptr_t)&c->memory->counter, sizeof(uint64_t), c->mr->lkey };
	struct ibv_send_wr *bad,
		wr = { .sg_list = &sge,
		       .num_sge = 1,
		       .opcode = IBV_WR_ATOMIC_FETCH_AND_ADD,
		       .wr.atomic = { peer->address + offsetof(struct memory, counter), 1, 0,
				      peer->rkey } };

	finish(c->id, ibv_post_send(c->id->qp, &wr, &bad), "atomic");
}

static void use_peers_memory(const struct connection *c, const struct message *peer, int value)
{
	uint64_t target = peer->address + offsetof(struct memory, target);
	uint8_t *ours = c->memory->target;

	finish(c->id, rdma_post_read(c->id, NULL, ours, SIZE, c->mr, 0, target, peer->rkey),
	       "read");
	expect_bytes(ours, value);
	memset(ours, value + 1, SIZE);
	finish(c->id, rdma_post_write(c->id, NULL, ours, SIZE, c->mr, 0, target, peer->rkey),
	       "write");
	add_one(c, peer);
}

static void *visit(void *unused)
{
	struct connection c = { open_endpoint(address, "7471", 0) };

	prepare(&c);
	must(!rdma_connect(c.id, NULL), "rdma_connect");
	for (int round = 0; round < ROUNDS; round++) {
		struct message peer;

		receive(c.id);
		peer = c.memory->in;
		expect_bytes(peer.bytes, round);
		post_receive(&c);
		use_peers_memory(&c, &peer, round);
		send_message(&c, round);
	}
	end(&c);
	return NULL;
}

/* The bug: the buffer is read before its receive has completed. */
static void watch_buffer(const volatile uint8_t *byte, int value)
{
	while (*byte != value)
		usleep(1000);
}

static void *serve(void *id)
{
	struct connection c = { id };

	prepare(&c);
	/* The bug: nothing has arrived yet. */
	if (!strcmp(bug, "uninitialised") && c.memory->in.rkey == c.mr->rkey)
		puts("a coincidence");
	must(!rdma_accept(c.id, NULL), "rdma_accept");
	for (int round = 0; round < ROUNDS; round++) {
		memset(c.memory->target, round, SIZE);
		send_message(&c, round);
		if (round && !strcmp(bug, "race"))
			watch_buffer(c.memory->in.bytes, round);
		receive(c.id);
		expect_bytes(c.memory->in.bytes, round);
		expect_bytes(c.memory->target, round + 1);
		must(c.memory->counter == round + 1U, "the counter");
		post_receive(&c);
	}
	end(&c);
	return NULL;
}

static void run_threads(struct rdma_cm_id *listener)
{
	pthread_t threads[THREADS];

	for (int i = 0; i < THREADS; i++) {
		struct rdma_cm_id *id = NULL;

		must(!listener || !rdma_get_request(listener, &id), "rdma_get_request");
		must(!pthread_create(&threads[i], NULL, listener ? serve : visit, id), "a thread");
	}
	for (int i = 0; i < THREADS; i++)
		pthread_join(threads[i], NULL);
}

int main(int argc, char **argv)
{
	struct rdma_cm_id *listener;
	int listening[2], status;

	must(argc > 1 && !pipe(listening), "starting");
	address = argv[1];
	if (argc > 2)
		bug = argv[2];
	if (!fork()) {
		close(listening[1]);
		must(read(listening[0], &status, 1) == 1, "the server");
		run_threads(NULL);
		return 0;
	}
	listener = open_endpoint(address, "7471", RAI_PASSIVE);
	must(!rdma_listen(listener, THREADS) && write(listening[1], "", 1) == 1, "rdma_listen");
	run_threads(listener);
	rdma_destroy_ep(listener);
	return wait(&status) < 0 || status;
}
