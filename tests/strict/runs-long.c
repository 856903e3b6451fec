/* Sends correctly until --chaos lets its QPs rest, and only then changes a buffer too early. */
#include "rig.h"

enum { MESSAGES_BEFORE = 20000, LATE_ATTEMPTS = 40 };

int main(void)
{
	open_pair(1, 1);
	for (int i = 0; i < MESSAGES_BEFORE; i++) {
		must(post_receive(piece(mr, memory + 8, 8)));
		must(post_send(piece(mr, memset(memory, i, 8), 8)));
		must(succeeds(send_cq) && succeeds(recv_cq) && !memcmp(memory, memory + 8, 8));
	}
	for (int value = 1; value <= LATE_ATTEMPTS; value++) {
		struct ibv_sge sge = piece(mr, memset(memory, value, 8), 8);
		struct ibv_send_wr send = { .sg_list = &sge,
					    .num_sge = 1,
					    .opcode = IBV_WR_SEND,
					    .send_flags = IBV_SEND_SIGNALED };

		must(post_receive(piece(mr, memory + 8, 8)));
		must(!ibv_post_send(sender, &send, &(struct ibv_send_wr *){ NULL }));
		if (!is_fixed)
			memset(memory, 0, 8);
		must(succeeds(send_cq) && succeeds(recv_cq));
		must(is_all(memory + 8, value, 8));
	}
	return close_all();
}
