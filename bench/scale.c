/*
 * scale hold N     microseconds to make each of N connections that stay; bytes for each, per side
 * scale idle N     microseconds one way on a connection, while N others are idle
 * scale mesh N     seconds for N processes to connect all pairs and talk; their KiB, for each
 * scale threads N  millions of messages a second from N threads, each with two QPs of its own
 * scale sleepers N the same, where each thread waits on a completion channel for each message
 */
#include "peer.h"

enum {
	PORT = 18500,
	DESCRIPTOR_LIMIT = 1024,
	ROUND_TRIPS = 200000,
	MESH_ROUNDS = 100,
	THREADS_US = 1000000,
	MESSAGES_PER_CLOCK_READING = 256,
	DEPTH = 16
};

/* Both are in memory that all of the processes share. */
static pthread_barrier_t *barrier;
static _Atomic long *shared_kib;

static void share(int processes)
{
	barrier = barrier_new(processes);
	shared_kib = shared_new(sizeof(*shared_kib));
}

static void meet(void)
{
	pthread_barrier_wait(barrier);
}

/* This process's resident memory. A shared page is divided among the processes that map it. */
static long resident_kib(void)
{
	return read_field("/proc/self/smaps_rollup", "Pss:");
}

/* Two processes, with one connection. Returns it. */
static struct rdma_cm_id *start_two(struct peer *peer, uint32_t depth, bool *is_server)
{
	share(2);
	MUST(!setrlimit(RLIMIT_NOFILE, &(struct rlimit){ DESCRIPTOR_LIMIT, DESCRIPTOR_LIMIT }));
	*is_server = fork_server();
	peer_open(peer, depth);
	if (*is_server)
		peer_listen(peer, PORT);
	meet();
	return peer_connect_many(peer, *is_server, PORT, 1, NULL);
}

static void hold(int count)
{
	double start_us, each_us;
	struct peer peer;
	bool is_server;
	long kib;

	start_two(&peer, 1, &is_server);
	kib = resident_kib();
	meet();
	start_us = now_us();
	peer_connect_many(&peer, is_server, PORT, count, NULL);
	each_us = (now_us() - start_us) / count;
	kib = resident_kib() - kib;
	if (is_server)
		*shared_kib = kib;
	meet();
	if (!is_server)
		printf("%f %ld\n", each_us, 1024 * (kib > *shared_kib ? kib : *shared_kib) / count);
}

static void idle(int count)
{
	struct peer peer;
	bool is_server;
	struct ibv_qp *qp = start_two(&peer, DEPTH, &is_server)->qp;
	double start_us;

	peer_connect_many(&peer, is_server, PORT, count, NULL);
	peer_post_receive(qp);
	meet();
	start_us = now_us();
	for (int i = 0; i < ROUND_TRIPS; i++) {
		if (is_server)
			peer_await(peer.cq);
		peer_send(qp);
		peer_post_receive(qp);
		if (!is_server)
			peer_await(peer.cq);
	}
	if (!is_server)
		printf("%f\n", (now_us() - start_us) / ROUND_TRIPS / 2);
	meet();
}

/* In each round it sends to every other, and waits for as many messages. */
static void be_in_mesh(int self, int count)
{
	struct ibv_qp **qps = calloc(count, sizeof(struct ibv_qp *));
	struct peer peer;

	peer_open(&peer, 2 * MESH_ROUNDS);
	peer_listen(&peer, PORT + self);
	meet();
	for (int other = 0; other < self; other++)
		peer_dial(&peer, PORT + other);
	for (int i = 0; i < count - 1; i++) {
		struct rdma_cm_id *id = peer_step(&peer);

		MUST(qps && id);
		qps[i] = id->qp;
		for (int round = 1; round < MESH_ROUNDS; round++)
			peer_post_receive(id->qp);
	}
	meet();
	for (int round = 0; round < MESH_ROUNDS; round++) {
		for (int i = 0; i < count - 1; i++)
			peer_send(qps[i]);
		for (int i = 0; i < count - 1; i++)
			peer_await(peer.cq);
	}
	meet();
	*shared_kib += resident_kib();
	meet();
	free(qps);
}

static void mesh(int count)
{
	double start_us = now_us();

	share(count);
	run_children(count, be_in_mesh);
	printf("%f %f\n", (now_us() - start_us) / 1e6, (double)*shared_kib / count);
}

static bool threads_have_channels;
static _Atomic long all_messages;

static void *talk_to_self(void *number)
{
	int self = (int)(intptr_t)number;
	struct ibv_qp *sender, *receiver;
	long messages = 0;
	struct peer peer;

	pin(self % 2);
	peer_open(&peer, DEPTH);
	peer.has_channels = threads_have_channels;
	peer.comp_vector = self;
	peer_listen(&peer, PORT + self);
	peer_dial(&peer, PORT + self);
	sender = peer_step(&peer)->qp;
	receiver = peer_step(&peer)->qp;
	meet();
	for (double end_us = now_us() + THREADS_US; now_us() < end_us;) {
		for (int i = 0; i < MESSAGES_PER_CLOCK_READING; i++) {
			peer_send(sender);
			peer_await(peer.cq);
			peer_post_receive(receiver);
		}
		messages += MESSAGES_PER_CLOCK_READING;
	}
	all_messages += messages;
	meet();
	return NULL;
}

static void threads(int count)
{
	double start_us;
	pthread_t thread;

	share(count + 1);
	for (intptr_t i = 0; i < count; i++)
		MUST(!pthread_create(&thread, NULL, talk_to_self, (void *)i));
	meet();
	start_us = now_us();
	meet();
	printf("%f\n", (double)all_messages / (now_us() - start_us));
}

static void sleepers(int count)
{
	threads_have_channels = true;
	threads(count);
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		void (*run)(int count);
		int least;
	} works[] = { { "hold", hold, 1 },
		      { "idle", idle, 0 },
		      { "mesh", mesh, 2 },
		      { "threads", threads, 1 },
		      { "sleepers", sleepers, 1 } };

	for (size_t i = 0; argc == 3 && i < sizeof(works) / sizeof(*works); i++) {
		if (strcmp(argv[1], works[i].name) == 0 && count_from(argv[2]) >= works[i].least) {
			works[i].run(count_from(argv[2]));
			return 0;
		}
	}
	error(2, 0, "usage: scale hold|idle|mesh|threads|sleepers COUNT");
}
