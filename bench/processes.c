/*
 * processes IDLE: a server's CPU microseconds for each round trip with one client process, while
 * IDLE more client processes are connected and asleep. All of them use completion channels.
 */
#include "peer.h"

enum { PORT = 18500, DEPTH = 16, WARM_UP = 200, ROUND_TRIPS = 5000 };

/* Connects once it has read a byte from @turns, and then echoes whatever arrives. */
static _Noreturn void be_client(int turns)
{
	struct rdma_cm_id *id;
	struct peer peer;

	MUST(read(turns, &(char){ 0 }, 1) == 1);
	peer_open(&peer, DEPTH);
	peer.has_channels = true;
	peer_dial(&peer, PORT);
	MUST((id = peer_step(&peer)));
	for (;;) {
		peer_await(peer.cq);
		peer_post_receive(id->qp);
		peer_send(id->qp);
	}
}

static void ping(struct ibv_qp *qp, int count)
{
	for (int i = 0; i < count; i++) {
		peer_send(qp);
		peer_await(qp->recv_cq);
		peer_post_receive(qp);
	}
}

int main(int argc, char **argv)
{
	struct rdma_cm_id *id;
	struct peer peer;
	int clients, turns[2];
	double start_us;

	if (argc != 2)
		error(2, 0, "usage: processes IDLE");
	clients = count_from(argv[1]) + 1;
	allow_most_descriptors();
	MUST(!pipe(turns));
	for (int i = 0; i < clients; i++)
		if (fork_server())
			be_client(turns[0]);
	peer_open(&peer, DEPTH);
	peer.has_channels = true;
	peer_listen(&peer, PORT);
	do
		MUST(write(turns[1], "", 1) == 1 && (id = peer_step(&peer)));
	while (--clients);
	ping(id->qp, WARM_UP);
	start_us = clock_us(CLOCK_PROCESS_CPUTIME_ID);
	ping(id->qp, ROUND_TRIPS);
	return printf("%f\n", (clock_us(CLOCK_PROCESS_CPUTIME_ID) - start_us) / ROUND_TRIPS) < 0;
}
