/* Makes many mistakes, for explain.sh to look for their explanations. */
#include "rig.h"

static void fail_calls(void)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT,
				    .port_num = 1,
				    .path_mtu = IBV_MTU_1024 };
	int to_init = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT;
	int to_rtr = IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
	struct ibv_qp *qp = create_qp(IBV_QPT_UC, (struct ibv_qp_cap){ 1, 1, 1, 1 });

	must(qp && !create_qp(IBV_QPT_RC, (struct ibv_qp_cap){ 1, 1, 1, 1, 5000 }));
	must(!post_write(piece(mr, memory, 65), piece(mr, memory, 65), IBV_SEND_INLINE));
	must(!ibv_reg_mr(pd, memory, 8, IBV_ACCESS_REMOTE_WRITE));
	must(ibv_modify_qp(qp, &attr, to_init));
	must(!ibv_modify_qp(qp, &attr, to_init | IBV_QP_ACCESS_FLAGS));
	must(!post(qp, (struct ibv_send_wr){ .opcode = IBV_WR_SEND }, piece(mr, memory, 8)));
	attr.qp_state = IBV_QPS_RTR;
	attr.ah_attr.port_num = 1;
	must(ibv_modify_qp(qp, &attr, to_rtr));
	attr.ah_attr = own_address();
	attr.ah_attr.grh.sgid_index = 15;
	must(ibv_modify_qp(qp, &attr, to_rtr));
	must(ibv_destroy_cq(send_cq) && ibv_dealloc_pd(pd) && !ibv_destroy_qp(qp));
	must(rdma_resolve_route(new_id(rdma_create_event_channel()), 1));
}

static void drop_datagrams(void)
{
	static char large[8192];
	struct ibv_ah_attr address = own_address();
	struct ibv_qp *qp = create_qp(IBV_QPT_UD, (struct ibv_qp_cap){ 4, 4, 1, 1 });
	struct ibv_mr *region = ibv_reg_mr(pd, large, sizeof(large), 0);
	struct ibv_send_wr wr = { .opcode = IBV_WR_SEND };

	must(qp && region && (wr.wr.ud.ah = ibv_create_ah(pd, &address)));
	start_qp(receiver = qp, qp);
	must(post_receive(piece(mr, memory, 40)));
	wr.wr.ud.remote_qpn = qp->qp_num;
	wr.wr.ud.remote_qkey = 2;
	must(post(qp, wr, piece(region, large, 8)));
	wr.wr.ud.remote_qkey = 1;
	must(post(qp, wr, piece(region, large, 8)) && next_status(recv_cq) == IBV_WC_LOC_LEN_ERR);
	must(post(qp, wr, piece(region, large, sizeof(large))) &&
	     next_status(send_cq) == IBV_WC_LOC_LEN_ERR);
}

/* Each error ends its pair of QPs. */
static void fail_requests(void)
{
	struct ibv_mr *target =
		ibv_reg_mr_iova(pd, map_pages(NULL, 1) + 0x7f00, 4096, 0x7f00, RIGHTS);

	must(target);
	add_pair(4, 4, 0);
	must(post_write(piece(mr, memory, 256), piece(target, (void *)0x8f00, 256), 0));
	must(next_status(send_cq) == IBV_WC_REM_ACCESS_ERR);
	must(post_send(piece(mr, memory, 8)) && next_status(send_cq) == IBV_WC_WR_FLUSH_ERR);
	add_pair(4, 4, 0);
	must(post_send((struct ibv_sge){ (uintptr_t)memory, 8, 7 }) &&
	     next_status(send_cq) == IBV_WC_LOC_PROT_ERR);
	add_pair(4, 4, 0);
	must(post_send(piece(mr, memory, 8)) && next_status(send_cq) == IBV_WC_RNR_RETRY_EXC_ERR);
	add_pair(4, 4, 0);
	must(post_receive(piece(mr, memory, 4)) && post_send(piece(mr, memory, 8)));
	must(next_status(send_cq) == IBV_WC_REM_INV_REQ_ERR);
}

int main(void)
{
	open_pair(4, 4);
	fail_calls();
	drop_datagrams();
	fail_requests();
	return 0;
}
