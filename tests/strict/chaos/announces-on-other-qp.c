/*
 * Writes on one QP, and says so on another.
 *
 * freedom: late-send
 * says: failed: is_all
 */
#include "../rig.h"

int main(void)
{
	struct ibv_qp *data[2];

	open_pair(2, 4);
	data[0] = create_qp(IBV_QPT_RC, (struct ibv_qp_cap){ 2, 1, 1, 1 });
	data[1] = create_qp(IBV_QPT_RC, (struct ibv_qp_cap){ 2, 1, 1, 1 });
	start_qp(data[0], data[1]);
	start_qp(data[1], data[0]);
	for (int value = 1; value <= CHAOS_ATTEMPTS; value++) {
		struct ibv_send_wr write = { .opcode = IBV_WR_RDMA_WRITE,
					     .send_flags = IBV_SEND_SIGNALED | IBV_SEND_INLINE,
					     .wr.rdma = { (uintptr_t)memory + 8, mr->rkey } };

		must(post_receive(piece(mr, memory + 100, 8)));
		must(post(is_fixed ? sender : data[0], write,
			  piece(mr, memset(memory, value, 8), 8)));
		must(post_send(piece(mr, memory, 8)) && succeeds(recv_cq));
		must(is_all(memory + 8, value, 8));
		must(succeeds(send_cq) && succeeds(send_cq));
	}
	must(!ibv_destroy_qp(data[0]) && !ibv_destroy_qp(data[1]));
	return close_all();
}
