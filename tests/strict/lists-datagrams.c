/*
 * Sends messages on a UC connection, which may lose them, and prints the numbers of those that
 * come.
 */
#include "rig.h"

enum { COUNT = 24 };

int main(void)
{
	struct ibv_qp_cap cap = { 1, COUNT, 1, 1 };
	int received = 0;

	open_pair(1, COUNT);
	must(!ibv_destroy_qp(sender) && !ibv_destroy_qp(receiver));
	must((sender = create_qp(IBV_QPT_UC, cap)) && (receiver = create_qp(IBV_QPT_UC, cap)));
	start_qp(sender, receiver);
	start_qp(receiver, sender);
	for (int i = 1; i <= COUNT; i++)
		must(post_receive(piece(mr, memory + i, 1)));
	for (; memory[0] < COUNT; memory[0]++)
		must(post_send(piece(mr, memory, 1)) && succeeds(send_cq));
	while (ibv_poll_cq(recv_cq, 1, &(struct ibv_wc){ 0 }) == 1)
		printf("%d ", memory[++received]);
	puts("");
	return close_all();
}
