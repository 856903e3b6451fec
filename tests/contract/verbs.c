/* What the device makes of good and bad work requests, and of objects in use. */
#include "probe.h"

#include <sys/mman.h>

static int post(enum ibv_wr_opcode opcode, uint32_t length, uint32_t lkey, size_t offset,
		uint32_t rkey)
{
	struct ibv_sge sge = { (uintptr_t)client.buffer, length, lkey };
	struct ibv_send_wr wr = { .sg_list = &sge,
				  .num_sge = 1,
				  .opcode = opcode,
				  .send_flags = IBV_SEND_SIGNALED,
				  .imm_data = htonl(7) };
	struct ibv_send_wr *bad;

	wr.wr.rdma.remote_addr = (uintptr_t)server.buffer + offset;
	wr.wr.rdma.rkey = rkey;
	if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
		wr.wr.atomic.compare_add = 1;
		wr.wr.atomic.rkey = rkey;
	}
	return ibv_post_send(client.id->qp, &wr, &bad);
}

static void attempt(enum ibv_wr_opcode opcode, uint32_t length, size_t offset, uint32_t rkey)
{
	MUST(!post(opcode, length, client.mr->lkey, offset, rkey));
	completion("send", client.id->send_cq);
	usleep(QUIET_MS * 1000 / 4);
	SAY("qp states %d %d", query(&client).qp_state, query(&server).qp_state);
}

static void say_completion(const char *what, struct ibv_cq *cq)
{
	struct ibv_wc wc = completion(what, cq);

	SAY("opcode=%d length=%u immediate=%u", wc.opcode, wc.byte_len,
	    wc.wc_flags & IBV_WC_WITH_IMM ? ntohl(wc.imm_data) : 0);
}

static void completions(void)
{
	establish(NULL);
	MUST(!rdma_post_recv(server.id, NULL, server.buffer, 64, server.mr));
	MUST(!rdma_post_recv(server.id, NULL, server.buffer, 1, server.mr));
	MUST(!post(IBV_WR_SEND_WITH_IMM, 10, client.mr->lkey, 0, 0));
	SAY("opcode=%d", completion("send", client.id->send_cq).opcode);
	say_completion("receive", server.id->recv_cq);
	MUST(!post(IBV_WR_RDMA_WRITE_WITH_IMM, 5000, client.mr->lkey, 0, server.mr->rkey));
	SAY("opcode=%d", completion("write", client.id->send_cq).opcode);
	say_completion("receive", server.id->recv_cq);
	MUST(!post(IBV_WR_RDMA_READ, 5000, client.mr->lkey, 0, server.mr->rkey));
	say_completion("read", client.id->send_cq);
	MUST(!post(IBV_WR_ATOMIC_FETCH_AND_ADD, 8, client.mr->lkey, 0, server.mr->rkey));
	say_completion("add", client.id->send_cq);
}

static void empty_write_needs_no_key(void)
{
	establish(NULL);
	attempt(IBV_WR_RDMA_WRITE, 0, 0, 0);
	attempt(IBV_WR_RDMA_READ, 0, 0, 0);
}

static void bad_remote_key(void)
{
	establish(NULL);
	attempt(IBV_WR_RDMA_WRITE, 8, 0, server.mr->rkey ^ 1);
	result("post in error", post(IBV_WR_SEND, 8, client.mr->lkey, 0, 0));
	completion("send", client.id->send_cq);
}

static void bad_remote_range(void)
{
	establish(NULL);
	attempt(IBV_WR_RDMA_READ, 8, sizeof(server.buffer) - 7, server.mr->rkey);
}

static void receive_too_small(void)
{
	establish(NULL);
	MUST(!rdma_post_recv(server.id, NULL, server.buffer, 4, server.mr));
	attempt(IBV_WR_SEND, 8, 0, 0);
}

static void receive_with_bad_key(void)
{
	establish(NULL);
	server.mr->lkey ^= 1;
	MUST(!rdma_post_recv(server.id, NULL, server.buffer, 64, server.mr));
	attempt(IBV_WR_SEND, 8, 0, 0);
}

static void receiver_not_ready(void)
{
	establish(&(struct rdma_conn_param){ .rnr_retry_count = 0 });
	attempt(IBV_WR_SEND, 8, 0, 0);
}

static void registration(void)
{
	char *page = mmap(NULL, 8192, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct ibv_pd *pd;

	route_client(RDMA_PS_TCP, 9);
	pd = ibv_alloc_pd(client.id->verbs);
	munmap(page + 4096, 4096);
	created("unmapped", ibv_reg_mr(pd, page, 8192, 0));
	created("read-only", ibv_reg_mr(pd, page, 4096, IBV_ACCESS_LOCAL_WRITE));
	created("remote write alone", ibv_reg_mr(pd, bytes, 8, IBV_ACCESS_REMOTE_WRITE));
	created("unknown right", ibv_reg_mr(pd, bytes, 8, 1 << 15));
	created("wraps", ibv_reg_mr(pd, bytes, SIZE_MAX, 0));
	created("empty", ibv_reg_mr(pd, bytes, 0, 0));
	created("relaxed", ibv_reg_mr(pd, bytes, 8, IBV_ACCESS_RELAXED_ORDERING));
	created("readable", ibv_reg_mr(pd, page, 4096, IBV_ACCESS_REMOTE_READ));
	result("pd in use", ibv_dealloc_pd(pd));
}

static void objects(void)
{
	struct ibv_ah_attr local_route = { .port_num = 1 };
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_RTS };

	route_client(RDMA_PS_TCP, 9);
	add_qp(&client);
	result("cq in use", ibv_destroy_cq(client.id->send_cq));
	result("channel in use", ibv_destroy_comp_channel(client.id->send_cq_channel));
	created("empty cq", ibv_create_cq(client.id->verbs, 0, NULL, NULL, 0));
	created("vector", ibv_create_cq(client.id->verbs, 1, NULL, NULL, 9999));
	created("ah without grh", ibv_create_ah(client.id->pd, &local_route));
	result("skip a state", ibv_modify_qp(client.id->qp, &attr, IBV_QP_STATE));
	attr.qp_state = IBV_QPS_RTR;
	result("missing attributes", ibv_modify_qp(client.id->qp, &attr, IBV_QP_STATE));
	result("foreign attribute", ibv_modify_qp(client.id->qp, &attr, IBV_QP_QKEY));
	result("bad port", ibv_modify_qp(client.id->qp, &attr, IBV_QP_PORT));
}

static void resetting(void)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_RESET };
	struct ibv_send_wr *bad;

	route_client(RDMA_PS_TCP, 9);
	add_qp(&client);
	result("send in init",
	       ibv_post_send(client.id->qp, &(struct ibv_send_wr){ .opcode = IBV_WR_SEND }, &bad));
	result("with an attribute",
	       ibv_modify_qp(client.id->qp, &attr, IBV_QP_STATE | IBV_QP_ACCESS_FLAGS));
	result("reset", ibv_modify_qp(client.id->qp, &attr, IBV_QP_STATE));
	result("again", ibv_modify_qp(client.id->qp, &attr, IBV_QP_STATE));
	attr.qp_state = IBV_QPS_ERR;
	result("to error", ibv_modify_qp(client.id->qp, &attr, IBV_QP_STATE));
	SAY("qp state %d", query(&client).qp_state);
}

int main(int argc, char **argv)
{
	static const struct scenario all[] = {
		SCENARIO(completions),
		SCENARIO(empty_write_needs_no_key),
		SCENARIO(bad_remote_key),
		SCENARIO(bad_remote_range),
		SCENARIO(receive_too_small),
		SCENARIO(receive_with_bad_key),
		SCENARIO(receiver_not_ready),
		SCENARIO(registration),
		SCENARIO(objects),
		SCENARIO(resetting),
	};

	return run_scenarios(all, sizeof(all) / sizeof(*all), argc, argv);
}
