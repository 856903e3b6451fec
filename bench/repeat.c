/*
 * repeat STEP COUNT: takes a step that many times in counted(), for callgrind to count.
 *
 * send        an 8-byte SEND, its receive and both completions
 * long-send   the same with a few bytes more than the transport's fast path takes
 * connection  both ends of a connection that is made, disconnected and destroyed
 * client      the client's end of that, with the server in another process
 *
 * The clock stands still, and one thread is at both ends of the first three, so their counts do not
 * depend on timing. A client's system calls do not either, but its instructions do.
 */
#include "peer.h"

enum { PORT = 18500, DEPTH = 16, SHORT = 8, LONG = 1028, WARM_UP = 50 };

static struct peer peer;
static struct rdma_cm_id *client, *server;
static struct ibv_mr *mr;
static char buffers[2][LONG];

/* This replaces libc's. The time is decades ahead, so the kernel rings no alarm either. */
__attribute__((visibility("default"))) int clock_gettime(clockid_t clock, struct timespec *now)
{
	*now = (struct timespec){ .tv_sec = INT32_MAX / 2 };
	return 0;
}

static void connect_pair(void)
{
	peer_dial(&peer, PORT);
	MUST((client = peer_step(&peer)) && (server = peer_step(&peer)));
}

static void send_all(int count, size_t size)
{
	struct rdma_cm_id *from = client, *to = server;
	struct ibv_mr *region = mr;
	struct ibv_cq *cq = peer.cq;

	while (count--) {
		MUST(!rdma_post_recv(to, NULL, buffers[0], size, region));
		MUST(!rdma_post_send(from, NULL, buffers[1], size, region, IBV_SEND_SIGNALED));
		peer_await(cq);
		peer_await(cq);
	}
}

static void short_sends(int count)
{
	send_all(count, SHORT);
}

static void long_sends(int count)
{
	send_all(count, LONG);
}

static void connections(int count)
{
	while (count--) {
		connect_pair();
		MUST(!rdma_disconnect(client) && !peer_step(&peer) && !peer_step(&peer));
	}
}

static void clients(int count)
{
	while (count--) {
		peer_dial(&peer, PORT);
		MUST((client = peer_step(&peer)) && !rdma_disconnect(client) && !peer_step(&peer));
	}
}

/*
 * Whether the first connection has to block is up to timing, and decides whether later tokens are
 * put off. So those are on a new channel, on which nothing ever has to block.
 */
static void start_pair(void)
{
	struct rdma_cm_id *listener;

	peer_open(&peer, DEPTH);
	peer.posts_own_receives = true;
	MUST(!rdma_create_id(peer.channel, &listener, &peer, RDMA_PS_TCP));
	MUST(!rdma_bind_addr(listener, loopback(PORT)) && !rdma_listen(listener, 0));
	connect_pair();
	MUST((mr = rdma_reg_msgs(client, buffers, sizeof(buffers))));
	MUST((peer.channel = rdma_create_event_channel()));
	MUST(!rdma_migrate_id(listener, peer.channel));
}

static void start_server(void)
{
	pthread_barrier_t *barrier = barrier_new(2);
	bool is_server = fork_child() == 0;

	peer_open(&peer, DEPTH);
	if (is_server)
		peer_listen(&peer, PORT);
	pthread_barrier_wait(barrier);
	if (is_server)
		for (;;)
			peer_step(&peer);
}

static const struct step {
	const char *name;
	void (*start)(void), (*repeat)(int count);
} steps[] = { { "send", start_pair, short_sends },
	      { "long-send", start_pair, long_sends },
	      { "connection", start_pair, connections },
	      { "client", start_server, clients },
	      { NULL } };

__attribute__((noinline)) static void counted(void (*repeat)(int count), int count)
{
	repeat(count);
	/* A tail call would hide the end of this function. */
	__asm__ volatile("");
}

int main(int argc, char **argv)
{
	const struct step *step = steps;

	while (argc == 3 && step->name && strcmp(step->name, argv[1]) != 0)
		step++;
	if (argc != 3 || !step->name)
		error(2, 0, "usage: repeat send|long-send|connection|client COUNT");
	step->start();
	step->repeat(WARM_UP);
	counted(step->repeat, count_from(argv[2]));
	return 0;
}
