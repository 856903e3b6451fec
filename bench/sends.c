/*
 * sends COUNT: makes that many signalled 8-byte SENDs between two QPs of one thread, each with its
 * receive and both completions. It prints nothing: callgrind counts its instructions.
 */
#include "peer.h"

enum { PORT = 18500, DEPTH = 16, MESSAGE_SIZE = 8 };

int main(int argc, char **argv)
{
	static char buffers[2][MESSAGE_SIZE];
	struct rdma_cm_id *sender, *receiver;
	struct peer peer;
	struct ibv_mr *mr;

	if (argc != 2)
		error(2, 0, "usage: sends COUNT");
	peer_open(&peer, DEPTH);
	peer.posts_own_receives = true;
	peer_listen(&peer, PORT);
	peer_dial(&peer, PORT);
	MUST((sender = peer_step(&peer)) && (receiver = peer_step(&peer)));
	MUST((mr = rdma_reg_msgs(sender, buffers, sizeof(buffers))));
	for (int left = count_from(argv[1]); left; left--) {
		MUST(!rdma_post_recv(receiver, NULL, buffers[0], MESSAGE_SIZE, mr));
		MUST(!rdma_post_send(sender, NULL, buffers[1], MESSAGE_SIZE, mr,
				     IBV_SEND_SIGNALED));
		peer_await(peer.cq);
		peer_await(peer.cq);
	}
	return 0;
}
