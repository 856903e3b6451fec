#include "pair.h"

#include <sys/mman.h>
#include <unistd.h>

enum {
	RC_TO_RTR = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
		    IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
	RC_TO_RTS = IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
		    IBV_QP_MAX_QP_RD_ATOMIC,
};

struct node near, far;

void open_node(struct node *node)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);

	if (!node->context)
		node->context = ibv_open_device(devices[0]);
	ibv_free_device_list(devices);
	if (node->mr)
		return;
	node->pd = ibv_alloc_pd(node->context);
	if (!node->cq)
		node->cq = ibv_create_cq(node->context, DEPTH, NULL, NULL, 0);
	node->memory =
		mmap(NULL, MEMORY_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	node->mr = ibv_reg_mr(node->pd, node->memory, MEMORY_SIZE, ALL_ACCESS | IBV_ACCESS_MW_BIND);
	ck_assert_ptr_nonnull(node->mr);
}

void create_qp(struct node *node, enum ibv_qp_type type, uint64_t operations)
{
	struct ibv_qp_init_attr_ex init = { .cap = { 8, 8, 2, 2, 64 },
					    .qp_type = type,
					    .send_ops_flags = operations };

	open_node(node);
	init.comp_mask = IBV_QP_INIT_ATTR_PD | (operations ? IBV_QP_INIT_ATTR_SEND_OPS_FLAGS : 0);
	init.pd = node->pd;
	init.send_cq = init.recv_cq = node->cq;
	node->qp = ibv_create_qp_ex(node->context, &init);
	ck_assert_ptr_nonnull(node->qp);
}

void aim(struct ibv_qp *qp, uint32_t qpn)
{
	struct ibv_qp_attr attr = { .dest_qp_num = qpn,
				    .qp_access_flags = ALL_ACCESS,
				    .max_rd_atomic = 4,
				    .max_dest_rd_atomic = 4,
				    .min_rnr_timer = 12,
				    .timeout = 18,
				    .retry_cnt = 7,
				    .rnr_retry = 7 };

	assert_step(setup_start_qp(qp, attr));
}

void make_pair(enum ibv_qp_type type)
{
	if (!near.qp)
		create_qp(&near, type, 0);
	if (!far.qp)
		create_qp(&far, type, 0);
	aim(near.qp, far.qp->qp_num);
	aim(far.qp, near.qp->qp_num);
	fill(near.memory, MEMORY_SIZE, 1);
}

struct ibv_send_wr *request(enum ibv_wr_opcode opcode, uint32_t length)
{
	static struct ibv_send_wr wr;
	static struct ibv_sge sge;

	sge = (struct ibv_sge){ (uintptr_t)near.memory, length, near.mr->lkey };
	wr = (struct ibv_send_wr){ .sg_list = &sge,
				   .num_sge = 1,
				   .opcode = opcode,
				   .send_flags = IBV_SEND_SIGNALED,
				   .wr.rdma = { (uintptr_t)far.memory, far.mr->rkey } };
	if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
		wr.wr.atomic.compare_add = 1;
		wr.wr.atomic.rkey = far.mr->rkey;
	}
	return &wr;
}

void post(struct node *node, struct ibv_send_wr *wr)
{
	assert_ok(ibv_post_send(node->qp, wr, &(struct ibv_send_wr *){ NULL }));
}

struct ibv_wc perform(struct node *node, struct ibv_send_wr *wr, enum ibv_wc_status status)
{
	post(node, wr);
	return completion(node->cq, status);
}

void receive_at(struct node *node, size_t offset, uint32_t length)
{
	struct ibv_recv_wr wr = {
		offset, NULL,
		&(struct ibv_sge){ (uintptr_t)node->memory + offset, length, node->mr->lkey }, 1
	};

	assert_ok(ibv_post_recv(node->qp, &wr, &(struct ibv_recv_wr *){ NULL }));
}

void expect_no_completion(struct node *node)
{
	usleep(QUIET_MS * 1000 / 4);
	ck_assert_int_eq(ibv_poll_cq(node->cq, 1, &(struct ibv_wc){ 0 }), 0);
}

void move_to(struct ibv_qp *qp, enum ibv_qp_state state)
{
	assert_ok(ibv_modify_qp(qp, &(struct ibv_qp_attr){ .qp_state = state }, IBV_QP_STATE));
}

struct ibv_async_event expect_async(struct ibv_context *context, enum ibv_event_type type)
{
	struct ibv_async_event event;

	ck_assert_msg(is_readable(context->async_fd, PATIENCE_MS), "no %s",
		      ibv_event_type_str(type));
	assert_ok(ibv_get_async_event(context, &event));
	ck_assert_str_eq(ibv_event_type_str(event.event_type), ibv_event_type_str(type));
	ibv_ack_async_event(&event);
	return event;
}

void aim_along(struct ibv_qp *qp, struct ibv_qp_attr attr)
{
	bool is_connected = qp->qp_type != IBV_QPT_UD;

	attr.port_num = attr.ah_attr.port_num = 1;
	attr.path_mtu = IBV_MTU_1024;
	attr.retry_cnt = attr.rnr_retry = 7;
	assert_step(setup_move_qp(qp, &attr, IBV_QPS_INIT,
				  IBV_QP_PKEY_INDEX | IBV_QP_PORT |
					  (is_connected ? IBV_QP_ACCESS_FLAGS : IBV_QP_QKEY)));
	assert_step(setup_move_qp(qp, &attr, IBV_QPS_RTR, is_connected ? RC_TO_RTR : 0));
	assert_step(
		setup_move_qp(qp, &attr, IBV_QPS_RTS, is_connected ? RC_TO_RTS : IBV_QP_SQ_PSN));
}

void start_datagrams(struct node *node, uint16_t pkey_index)
{
	create_qp(node, IBV_QPT_UD, 0);
	aim_along(node->qp, (struct ibv_qp_attr){ .pkey_index = pkey_index });
	receive_at(node, 0, 1024);
}

void send_along(struct node *node, struct ibv_ah_attr av, uint32_t qpn, const char *text)
{
	struct ibv_send_wr wr = { .sg_list = &(struct ibv_sge){ (uintptr_t)text, strlen(text) + 1 },
				  .num_sge = 1,
				  .opcode = IBV_WR_SEND,
				  .send_flags = IBV_SEND_INLINE };

	av.port_num = 1;
	wr.wr.ud.ah = ibv_create_ah(node->pd, &av);
	wr.wr.ud.remote_qpn = qpn;
	ck_assert_ptr_nonnull(wr.wr.ud.ah);
	post(node, &wr);
	assert_ok(ibv_destroy_ah(wr.wr.ud.ah));
}

struct ibv_wc expect_datagram(struct node *node, const char *text)
{
	struct ibv_wc wc = completion(node->cq, IBV_WC_SUCCESS);

	ck_assert_str_eq((char *)node->memory + sizeof(struct ibv_grh), text);
	return wc;
}

union ibv_gid gid_of(const char *text)
{
	const union address *address = (const union address *)ip(text, 0);
	union ibv_gid gid;

	if (address->any.sa_family == AF_INET)
		return gid_from_ipv4(&address->v4.sin_addr);
	memcpy(&gid, &address->v6.sin6_addr, sizeof(gid));
	return gid;
}

struct ibv_port_attr port_of(struct ibv_context *context)
{
	struct ibv_port_attr port;

	assert_ok(ibv_query_port(context, 1, &port));
	return port;
}
