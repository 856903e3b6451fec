/*
 * repeat STEP COUNT: takes a step that many times in counted(), for callgrind to count.
 *
 * send        an 8-byte SEND, its receive and both completions
 * write       an 8-byte WRITE and its completion, which take the transport's general path
 * connection  both ends of a connection that is made, disconnected and destroyed
 * client      the client's end of that, with the server in another process
 *
 * The clock stands still, and one thread is at both ends of the first three, so their counts do not
 * depend on timing. A client's system calls do not either, but its instructions do.
 */
#include "peer.h"

enum { PORT = 18500, DEPTH = 16, MESSAGE_SIZE = 8, WARM_UP = 50 };

static struct peer peer;
static struct rdma_cm_id *client, *server;
static struct ibv_mr *mr;
static char buffers[2][MESSAGE_SIZE];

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

static void one_send(void)
{
	MUST(!rdma_post_recv(server, NULL, buffers[0], MESSAGE_SIZE, mr));
	MUST(!rdma_post_send(client, NULL, buffers[1], MESSAGE_SIZE, mr, IBV_SEND_SIGNALED));
	peer_await(peer.cq);
	peer_await(peer.cq);
}

static void one_write(void)
{
	MUST(!rdma_post_write(client, NULL, buffers[1], MESSAGE_SIZE, mr, IBV_SEND_SIGNALED,
			      (uintptr_t)buffers[0], mr->rkey));
	peer_await(peer.cq);
}

static void one_connection(void)
{
	connect_pair();
	MUST(!rdma_disconnect(client) && !peer_step(&peer) && !peer_step(&peer));
}

static void one_client(void)
{
	peer_dial(&peer, PORT);
	MUST((client = peer_step(&peer)) && !rdma_disconnect(client) && !peer_step(&peer));
}

static void start_pair(void)
{
	peer_open(&peer, DEPTH);
	peer.posts_own_receives = true;
	peer_listen(&peer, PORT);
	connect_pair();
	MUST((mr = rdma_reg_write(client, buffers, sizeof(buffers))));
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
	void (*start)(void), (*take)(void);
} steps[] = { { "send", start_pair, one_send },
	      { "write", start_pair, one_write },
	      { "connection", start_pair, one_connection },
	      { "client", start_server, one_client },
	      { NULL } };

__attribute__((noinline)) static void counted(const struct step *step, int count)
{
	while (count--)
		step->take();
}

int main(int argc, char **argv)
{
	const struct step *step = steps;

	while (argc == 3 && step->name && strcmp(step->name, argv[1]) != 0)
		step++;
	if (argc != 3 || !step->name)
		error(2, 0, "usage: repeat send|write|connection|client COUNT");
	step->start();
	for (int i = 0; i < WARM_UP; i++)
		step->take();
	counted(step, count_from(argv[2]));
	return 0;
}
