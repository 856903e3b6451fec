/* XRC: domains, their queues and their QPs, by hand and through the CM. */
#include <fcntl.h>
#include <sys/mman.h>

#include "pair.h"
#include "process.h"

static struct ibv_xrcd *xrcd;
static int file = -1;

static struct ibv_xrcd *open_domain(int flags)
{
	open_node(&far);
	return ibv_open_xrcd(far.context, &(struct ibv_xrcd_init_attr){
						  IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS,
						  file, flags });
}

/* With one receive, for all of the node's memory. */
static struct ibv_srq *create_srq(struct node *node, struct ibv_xrcd *domain)
{
	struct ibv_srq_init_attr_ex init = { NULL,
					     { 4, 1 },
					     IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD |
						     IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ,
					     IBV_SRQT_XRC,
					     node->pd,
					     domain,
					     node->cq };
	struct ibv_recv_wr wr = {
		0, NULL, &(struct ibv_sge){ (uintptr_t)node->memory, MEMORY_SIZE, node->mr->lkey },
		1
	};
	struct ibv_srq *srq = ibv_create_srq_ex(node->context, &init);

	assert_ok(ibv_post_srq_recv(srq, &wr, &(struct ibv_recv_wr *){ NULL }));
	return srq;
}

static void make_xrc_pair(void)
{
	xrcd = open_domain(O_CREAT);
	far.qp = ibv_create_qp_ex(far.context,
				  &(struct ibv_qp_init_attr_ex){ .qp_type = IBV_QPT_XRC_RECV,
								 .comp_mask = IBV_QP_INIT_ATTR_XRCD,
								 .xrcd = xrcd });
	ck_assert_ptr_nonnull(far.qp);
	make_pair(IBV_QPT_XRC_SEND);
}

static void perform_at(struct ibv_srq *srq, enum ibv_wr_opcode opcode, uint32_t length,
		       enum ibv_wc_status status)
{
	struct ibv_send_wr *wr = request(opcode, length);

	assert_ok(ibv_get_srq_num(srq, &wr->qp_type.xrc.remote_srqn));
	perform(&near, wr, status);
}

static struct ibv_qp *open_target(struct ibv_xrcd *domain, uint32_t qpn)
{
	return ibv_open_qp(domain->context, &(struct ibv_qp_open_attr){
						    IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD |
							    IBV_QP_OPEN_ATTR_TYPE,
						    qpn, domain, NULL, IBV_QPT_XRC_RECV });
}

TEST(each_request_goes_to_its_queue_with_that_queues_cq_and_pd)
{
	struct ibv_srq *first, *second;
	struct node other;

	make_xrc_pair();
	other = (struct node){ far.context };
	open_node(&other);
	first = create_srq(&far, xrcd);
	second = create_srq(&other, xrcd);
	perform_at(second, IBV_WR_SEND, 200000, IBV_WC_SUCCESS);
	ck_assert_uint_eq(completion(other.cq, IBV_WC_SUCCESS).qp_num, far.qp->qp_num);
	ck_assert_mem_eq(other.memory, near.memory, 200000);
	expect_no_completion(&far);

	perform_at(first, IBV_WR_ATOMIC_FETCH_AND_ADD, 8, IBV_WC_SUCCESS);
	perform_at(first, IBV_WR_RDMA_READ, MEMORY_SIZE, IBV_WC_SUCCESS);
	ck_assert_uint_eq(*(uint64_t *)near.memory, 1);
	perform_at(second, IBV_WR_RDMA_WRITE, 8, IBV_WC_REM_ACCESS_ERR);
}
END_TEST

TEST(a_queue_of_another_domain_is_out_of_reach)
{
	make_xrc_pair();
	perform_at(create_srq(&far, open_domain(O_CREAT)), IBV_WR_SEND, 8, IBV_WC_REM_INV_REQ_ERR);
	ck_assert_uint_eq(far.memory[0], 0);
}
END_TEST

TEST(a_file_names_one_domain_for_as_long_as_it_is_open)
{
	struct ibv_xrcd *again;
	struct ibv_srq *srq;

	file = memfd_create("domain", 0);
	assert_null(open_domain(0), EAGAIN);
	make_xrc_pair();
	assert_null(open_domain(O_CREAT | O_EXCL), EINVAL);
	again = open_domain(0);
	srq = create_srq(&far, again);
	perform_at(srq, IBV_WR_SEND, 8, IBV_WC_SUCCESS);

	ck_assert_int_eq(ibv_close_xrcd(again), EBUSY);
	assert_ok(ibv_destroy_srq(srq) || ibv_close_xrcd(again) || ibv_destroy_qp(far.qp) ||
		  ibv_close_xrcd(xrcd));
	assert_null(open_domain(0), EAGAIN);
}
END_TEST

TEST(a_target_lives_until_its_last_handle_goes)
{
	struct ibv_xrcd *other;
	struct ibv_qp *opened;
	uint32_t qpn;

	make_xrc_pair();
	qpn = far.qp->qp_num;
	other = open_domain(O_CREAT);
	assert_null(open_target(other, qpn), EINVAL);
	assert_ok(ibv_close_xrcd(other));
	opened = open_target(xrcd, qpn);
	assert_ok(ibv_destroy_qp(far.qp));
	perform_at(create_srq(&far, xrcd), IBV_WR_SEND, 8, IBV_WC_SUCCESS);
	move_to(opened, IBV_QPS_ERR);
	ck_assert_ptr_eq(expect_async(far.context, IBV_EVENT_QP_LAST_WQE_REACHED).element.qp,
			 opened);
	assert_ok(ibv_destroy_qp(opened));
	assert_null(open_target(xrcd, qpn), EINVAL);
}
END_TEST

static void hold_domain(int parent, uint16_t port)
{
	uint32_t srqn;

	make_xrc_pair();
	assert_ok(ibv_get_srq_num(create_srq(&far, xrcd), &srqn));
	tell(parent, far.qp->qp_num);
	tell(parent, srqn);
	hear(parent);
}

TEST(sharing_a_domain_between_processes_is_refused_in_words)
{
	struct process holder;
	struct ibv_send_wr *wr;
	uint32_t qpn;
	int log;

	file = memfd_create("domain", 0);
	holder = spawn(hold_domain, 0);
	qpn = hear(holder.fd);
	log = capture_stderr();
	assert_null(open_domain(0), EOPNOTSUPP);
	expect_log(log, "another process", "cannot share");
	assert_null(open_domain(O_CREAT | O_EXCL), EINVAL);
	make_xrc_pair();
	assert_null(open_target(xrcd, qpn), EOPNOTSUPP);
	expect_log(log, "QP number", "cannot share");

	wr = request(IBV_WR_SEND, 8);
	wr->qp_type.xrc.remote_srqn = hear(holder.fd);
	perform(&near, wr, IBV_WC_REM_INV_REQ_ERR);
	expect_log(log, "XRC queue", "cannot share");
	kill_now(holder);
}
END_TEST

static void open_typed(struct end *end, enum ibv_qp_type type, int flags, uint16_t port)
{
	struct rdma_addrinfo info = { .ai_flags = flags,
				      .ai_qp_type = type,
				      .ai_port_space = RDMA_PS_IB };

	*(flags ? &info.ai_src_addr : &info.ai_dst_addr) = ip("127.0.0.1", port);
	assert_ok(rdma_create_ep(&end->id, &info, NULL, NULL));
	end->channel = rdma_create_event_channel();
	assert_ok(rdma_migrate_id(end->id, end->channel));
}

TEST(the_cm_connects_xrc_and_a_target_leaves_without_a_word)
{
	struct ibv_send_wr wr = { .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED };

	open_typed(&listener, IBV_QPT_XRC_RECV, RAI_PASSIVE, 0);
	assert_ok(rdma_listen(listener.id, 1));
	open_typed(&client, IBV_QPT_XRC_SEND, 0, ntohs(rdma_get_src_port(listener.id)));
	add_qp(&client);
	assert_ok(rdma_connect(client.id, NULL));
	expect(&listener, RDMA_CM_EVENT_CONNECT_REQUEST, 0);
	server = (struct end){ listener.channel, listener.event.id };
	assert_ok(
		rdma_create_srq(server.id, NULL, &(struct ibv_srq_init_attr){ .attr = { 1, 1 } }));
	add_qp(&server);
	post_recv(&server, 0, 8);
	assert_ok(rdma_accept(server.id, NULL));
	expect(&client, RDMA_CM_EVENT_ESTABLISHED, 0);
	ck_assert_uint_eq(client.event.param.conn.qp_num, server.id->qp->qp_num);
	expect(&server, RDMA_CM_EVENT_ESTABLISHED, 0);

	assert_ok(ibv_get_srq_num(server.id->srq, &wr.qp_type.xrc.remote_srqn));
	assert_ok(ibv_post_send(client.id->qp, &wr, &(struct ibv_send_wr *){ NULL }));
	completion(server.id->recv_cq, IBV_WC_SUCCESS);
	rdma_destroy_ep(server.id);
	expect_nothing(&client);
}
END_TEST
