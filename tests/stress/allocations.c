/* Each allocation fails in turn, on loopback. */
#include <fcntl.h>
#include <rdma/rsocket.h>

#include "lives.h"

static void make_verbs_objects(void)
{
	static uint8_t bytes[64];
	struct ibv_qp_init_attr_ex init = { .cap = { 1, 1, 1, 1 },
					    .qp_type = IBV_QPT_UD,
					    .comp_mask = IBV_QP_INIT_ATTR_PD |
							 IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
					    .send_ops_flags = IBV_QP_EX_WITH_SEND };
	struct ibv_ah_attr path = { .is_global = true, .port_num = 1 };
	struct ibv_comp_channel *channel;
	struct ibv_context *context;
	struct ibv_device **list;
	struct ibv_xrcd *xrcd;
	struct ibv_ah *ah;
	struct ibv_mr *mr;
	struct ibv_mw *mw;
	struct ibv_qp *qp;

	INSIST((list = ibv_get_device_list(NULL)));
	INSIST((context = ibv_open_device(*list)));
	INSIST((init.pd = ibv_alloc_pd(context)));
	INSIST((channel = ibv_create_comp_channel(context)));
	INSIST((init.send_cq = init.recv_cq = ibv_create_cq(context, 1, NULL, channel, 0)));
	INSIST(!ibv_resize_cq(init.send_cq, 100));
	INSIST((init.srq =
			ibv_create_srq(init.pd, &(struct ibv_srq_init_attr){ .attr = { 1, 1 } })));
	INSIST(!ibv_modify_srq(init.srq, &(struct ibv_srq_attr){ .max_wr = 100 }, IBV_SRQ_MAX_WR));
	INSIST((qp = ibv_create_qp_ex(context, &init)));
	INSIST((mr = ibv_reg_mr(init.pd, bytes, sizeof(bytes), IBV_ACCESS_MW_BIND)));
	INSIST((mw = ibv_alloc_mw(init.pd, IBV_MW_TYPE_2)));
	assert_ok(ibv_query_gid(context, 1, 0, &path.grh.dgid));
	INSIST((ah = ibv_create_ah(init.pd, &path)));
	INSIST((xrcd = ibv_open_xrcd(
			context,
			&(struct ibv_xrcd_init_attr){
				IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, -1, O_CREAT })));
	assert_ok(ibv_close_xrcd(xrcd) || ibv_destroy_ah(ah) || ibv_dealloc_mw(mw) ||
		  ibv_dereg_mr(mr) || ibv_destroy_qp(qp) || ibv_destroy_srq(init.srq) ||
		  ibv_destroy_cq(init.send_cq) || ibv_destroy_comp_channel(channel) ||
		  ibv_dealloc_pd(init.pd) || ibv_close_device(context));
	ibv_free_device_list(list);
}

static bool try_stream(int listening)
{
	union address address;
	int near, far = -1;
	bool has_worked;

	assert_ok(rgetsockname(listening, &address.any, &(socklen_t){ sizeof(address) }));
	INSIST((near = rsocket(AF_INET, SOCK_STREAM, 0)) >= 0);
	has_worked = !rconnect(near, &address.any, sizeof(address.v4));
	if (has_worked) {
		INSIST((far = raccept(listening, NULL, NULL)) >= 0);
		ck_assert_int_eq(rsend(near, "x", 1, 0), 1);
		ck_assert_int_eq(rrecv(far, &(char){ 0 }, 1, 0), 1);
		assert_ok(rclose(far));
	}
	assert_ok(rclose(near));
	return has_worked;
}

static void use_rsockets(void)
{
	int listening;

	INSIST((listening = rsocket(AF_INET, SOCK_STREAM, 0)) >= 0);
	INSIST(!rbind(listening, ip("127.0.0.1", 0), sizeof(struct sockaddr_in)));
	INSIST(!rlisten(listening, 1));
	ck_assert(try_stream(listening) || (ledger_has_failed() && try_stream(listening)));
	assert_ok(rclose(listening));
}

/* The first goes by UDP, and later ones by UD. Any may be lost. */
static void use_datagram_rsockets(void)
{
	union address address;
	int fds[2], taken = 0;

	for (int i = 0; i < 2; i++) {
		INSIST((fds[i] = rsocket(AF_INET, SOCK_DGRAM, 0)) >= 0);
		INSIST(!rbind(fds[i], ip("127.0.0.1", 0), sizeof(address.v4)));
	}
	assert_ok(rgetsockname(fds[1], &address.any, &(socklen_t){ sizeof(address) }));
	for (int i = 0; i < 8; i++) {
		INSIST(rsendto(fds[0], "x", 1, 0, &address.any, sizeof(address.v4)) == 1);
		rpoll(&(struct pollfd){ fds[1], POLLIN }, 1, QUIET_MS);
		taken += rrecv(fds[1], &(char){ 0 }, 1, MSG_DONTWAIT) == 1;
		rrecv(fds[0], &(char){ 0 }, 1, MSG_DONTWAIT);
	}
	ck_assert_int_ge(taken, 6);
	assert_ok(rclose(fds[0]) || rclose(fds[1]));
}

static void (*const lives[])(void) = {
	connect_to_self,    call_another_process, be_called_by_another_process,
	make_verbs_objects, use_rsockets,	  use_datagram_rsockets
};

LOOP_TEST(any_allocation_may_fail_and_nothing_leaks, COUNT(lives))
{
	start_other_process();
	fail_each_allocation_of(lives[_i]);
}
