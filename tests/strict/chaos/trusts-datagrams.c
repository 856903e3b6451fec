/*
 * Expects each datagram to arrive, and in order.
 *
 * freedom: lost-datagram
 * says: failed: is_fixed
 */
#include "../rig.h"

int main(void)
{
	enum { GRH = sizeof(struct ibv_grh), SLOT = 64, COUNT = 2 * CHAOS_ATTEMPTS };
	struct ibv_send_wr wr = { .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED };
	struct ibv_ah_attr address;

	open_pair(1, COUNT);
	must(!ibv_destroy_qp(receiver));
	start_qp(receiver = create_qp(IBV_QPT_UD, (struct ibv_qp_cap){ 1, COUNT, 1, 1 }), sender);
	address = own_address();
	must(wr.wr.ud.ah = ibv_create_ah(pd, &address));
	wr.wr.ud.remote_qpn = receiver->qp_num;
	wr.wr.ud.remote_qkey = attributes.qkey;
	for (int i = 1; i <= COUNT; i++)
		must(post_receive(piece(mr, memory + SLOT * i, SLOT)));
	/* It sends until half of its receives are used, so that a loss does not hang it. */
	for (int received = 0; received < COUNT / 2; memory[0]++) {
		must(post(receiver, wr, piece(mr, memory, 1)) && succeeds(send_cq));
		for (; ibv_poll_cq(recv_cq, 1, &(struct ibv_wc){ 0 }) == 1; received++)
			must(is_fixed || memory[SLOT * (received + 1) + GRH] == received);
	}
	must(!ibv_destroy_ah(wr.wr.ud.ah));
	return close_all();
}
