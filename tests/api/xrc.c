/* XRC: domains, their queues and their QPs, by hand and through the CM. */
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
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

static void post_to_srq(struct node *node, struct ibv_srq *srq)
{
	struct ibv_recv_wr wr = {
		0, NULL, &(struct ibv_sge){ (uintptr_t)node->memory, MEMORY_SIZE, node->mr->lkey },
		1
	};

	assert_ok(ibv_post_srq_recv(srq, &wr, &(struct ibv_recv_wr *){ NULL }));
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
	struct ibv_srq *srq = ibv_create_srq_ex(node->context, &init);

	post_to_srq(node, srq);
	return srq;
}

static void make_target(void)
{
	xrcd = open_domain(O_CREAT);
	far.qp = ibv_create_qp_ex(far.context,
				  &(struct ibv_qp_init_attr_ex){ .qp_type = IBV_QPT_XRC_RECV,
								 .comp_mask = IBV_QP_INIT_ATTR_XRCD,
								 .xrcd = xrcd });
	ck_assert_ptr_nonnull(far.qp);
}

static void make_xrc_pair(void)
{
	make_target();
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

/* Between processes */

enum { SHARERS = 2, MESSAGE = 200000 };

/* Has an SRQ in the domain, and reports each message that comes, after posting a receive for it. */
static void own_a_queue(int parent, uint16_t port)
{
	struct ibv_srq *srq;
	uint32_t srqn;

	far = (struct node){ 0 };
	xrcd = open_domain(0);
	srq = create_srq(&far, xrcd);
	assert_ok(ibv_get_srq_num(srq, &srqn));
	tell(parent, srqn);
	tell(parent, (uintptr_t)far.memory);
	tell(parent, far.mr->rkey);
	for (uint64_t qpn; (qpn = hear(parent));) {
		struct ibv_wc wc = completion(far.cq, IBV_WC_SUCCESS);

		ck_assert_uint_eq(wc.qp_num, qpn);
		post_to_srq(&far, srq);
		tell(parent, wc.byte_len);
		tell(parent, far.memory[wc.byte_len - 1]);
	}
}

static struct sharer {
	struct process process;
	uint32_t srqn, rkey;
	uint64_t address;
} sharers[SHARERS];

static void share_domain(void)
{
	file = memfd_create("domain", 0);
	make_xrc_pair();
	for (struct sharer *sharer = sharers; sharer < sharers + SHARERS; sharer++) {
		sharer->process = spawn(own_a_queue, 0);
		sharer->srqn = hear(sharer->process.fd);
		sharer->address = hear(sharer->process.fd);
		sharer->rkey = hear(sharer->process.fd);
	}
}

static struct ibv_send_wr *request_to(const struct sharer *sharer, enum ibv_wr_opcode opcode,
				      uint32_t length)
{
	struct ibv_send_wr *wr = request(opcode, length);

	wr->qp_type.xrc.remote_srqn = sharer->srqn;
	wr->wr.rdma.remote_addr = sharer->address;
	*(opcode == IBV_WR_ATOMIC_FETCH_AND_ADD ? &wr->wr.atomic.rkey : &wr->wr.rdma.rkey) =
		sharer->rkey;
	return wr;
}

static void expect_message(const struct sharer *sharer, uint32_t length)
{
	tell(sharer->process.fd, far.qp->qp_num);
	ck_assert_uint_eq(hear(sharer->process.fd), length);
	ck_assert_uint_eq(hear(sharer->process.fd), near.memory[length - 1]);
}

/* The second message for each queue finds no receive at first. */
LOOP_TEST(requests_reach_the_queues_of_other_processes_in_order, 3)
{
	setenv("URCM_LINK", _i ? "udp" : "auto", true);
	setenv("URCM_FAULT", _i == 2 ? "loss=3%,duplicate=3%,seed=1" : "", true);
	share_domain();
	post(&near, request_to(&sharers[0], IBV_WR_SEND, MESSAGE));
	post(&near, request_to(&sharers[1], IBV_WR_SEND, MESSAGE - 1));
	post(&near, request_to(&sharers[0], IBV_WR_SEND, 3));
	post(&near, request_to(&sharers[1], IBV_WR_SEND, 4));
	expect_message(&sharers[0], MESSAGE);
	expect_message(&sharers[1], MESSAGE - 1);
	expect_message(&sharers[0], 3);
	expect_message(&sharers[1], 4);
	for (int i = 0; i < 4; i++)
		completion(near.cq, IBV_WC_SUCCESS);
	perform_at(create_srq(&far, xrcd), IBV_WR_SEND, 8, IBV_WC_SUCCESS);
	completion(far.cq, IBV_WC_SUCCESS);

	*(uint64_t *)near.memory = 0;
	for (int i = 0; i < 40; i++) {
		perform(&near,
			request_to(&sharers[i % SHARERS],
				   i < SHARERS ? IBV_WR_RDMA_WRITE : IBV_WR_ATOMIC_FETCH_AND_ADD,
				   8),
			IBV_WC_SUCCESS);
		ck_assert_uint_eq(*(uint64_t *)near.memory, i < SHARERS ? 0 : i / SHARERS - 1);
	}
	memset(near.memory, 0, MESSAGE);
	perform(&near, request_to(&sharers[0], IBV_WR_RDMA_READ, MESSAGE), IBV_WC_SUCCESS);
	ck_assert_uint_eq(*(uint64_t *)near.memory, 19);
	ck_assert_uint_ne(near.memory[MESSAGE - 1], 0);
}
END_TEST

TEST(a_queue_gives_no_access_to_another_processes_memory)
{
	struct ibv_send_wr *wr;

	share_domain();
	wr = request_to(&sharers[0], IBV_WR_RDMA_WRITE, 8);
	wr->qp_type.xrc.remote_srqn = sharers[1].srqn;
	perform(&near, wr, IBV_WC_REM_ACCESS_ERR);
	expect_async(far.context, IBV_EVENT_QP_ACCESS_ERR);
	ck_assert_int_eq(qp_state(far.qp), IBV_QPS_ERR);
}
END_TEST

TEST(a_request_is_not_acknowledged_before_its_queues_process_has_it)
{
	share_domain();
	stop(sharers[0].process);
	post(&near, request_to(&sharers[0], IBV_WR_SEND, 8));
	expect_no_completion(&near);
	kill(sharers[0].process.pid, SIGCONT);
	completion(near.cq, IBV_WC_SUCCESS);
	expect_message(&sharers[0], 8);
}
END_TEST

TEST(a_killed_process_fails_only_requests_for_its_queues)
{
	share_domain();
	perform(&near, request_to(&sharers[0], IBV_WR_SEND, 8), IBV_WC_SUCCESS);
	kill_now(sharers[0].process);
	perform(&near, request_to(&sharers[1], IBV_WR_SEND, 8), IBV_WC_SUCCESS);
	expect_message(&sharers[1], 8);
	perform(&near, request_to(&sharers[0], IBV_WR_SEND, 8), IBV_WC_REM_INV_REQ_ERR);
}
END_TEST

/* Creates a target, and destroys its handle and closes the domain when it is told to. */
static void own_a_target(int parent, uint16_t port)
{
	make_target();
	tell(parent, far.qp->qp_num);
	hear(parent);
	assert_ok(ibv_destroy_qp(far.qp) || ibv_close_xrcd(xrcd));
	tell(parent, 0);
	hear(parent);
}

static struct process open_foreign_target(void)
{
	struct process owner;
	uint32_t qpn;

	file = memfd_create("domain", 0);
	owner = spawn(own_a_target, 0);
	qpn = hear(owner.fd);
	assert_null(open_domain(O_CREAT | O_EXCL), EINVAL);
	xrcd = open_domain(0);
	assert_null(open_target(xrcd, qpn ^ 1), EINVAL);
	far.qp = open_target(xrcd, qpn);
	ck_assert_ptr_nonnull(far.qp);
	make_pair(IBV_QPT_XRC_SEND);
	return owner;
}

TEST(another_processes_target_outlives_its_creators_handle)
{
	struct process owner = open_foreign_target();
	uint32_t qpn = far.qp->qp_num;

	tell(owner.fd, 0);
	hear(owner.fd);
	perform_at(create_srq(&far, xrcd), IBV_WR_SEND, 8, IBV_WC_SUCCESS);
	ck_assert_uint_eq(completion(far.cq, IBV_WC_SUCCESS).qp_num, qpn);
	ck_assert_int_eq(qp_state(far.qp), IBV_QPS_RTS);
	move_to(far.qp, IBV_QPS_ERR);
	ck_assert_ptr_eq(expect_async(far.context, IBV_EVENT_QP_LAST_WQE_REACHED).element.qp,
			 far.qp);
	assert_ok(ibv_destroy_qp(far.qp));
	assert_null(open_target(xrcd, qpn), EINVAL);
}
END_TEST

TEST(a_target_fails_with_its_process_and_the_domain_stays)
{
	kill_now(open_foreign_target());
	expect_async(far.context, IBV_EVENT_QP_FATAL);
	ck_assert_int_eq(qp_state(far.qp), IBV_QPS_ERR);
	assert_ok(ibv_destroy_qp(far.qp));
	assert_null(open_domain(O_CREAT | O_EXCL), EINVAL);
	assert_ok(ibv_close_xrcd(xrcd));
	assert_null(open_domain(0), EAGAIN);
}
END_TEST

TEST(a_target_cannot_be_opened_through_another_file)
{
	struct ibv_xrcd *other;

	open_foreign_target();
	file = memfd_create("other", 0);
	other = open_domain(O_CREAT);
	assert_null(open_target(other, far.qp->qp_num), EINVAL);
	assert_ok(ibv_close_xrcd(other));
}
END_TEST

/* Through the CM */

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

TEST(an_xrc_srq_can_be_asked_for_again_after_a_refusal)
{
	struct ibv_srq_init_attr_ex attr = { .attr = { 1, 1000 },
					     IBV_SRQ_INIT_ATTR_TYPE,
					     IBV_SRQT_XRC };

	open_typed(&listener, IBV_QPT_XRC_RECV, RAI_PASSIVE, 0);
	assert_fails(rdma_create_srq_ex(listener.id, &attr), EINVAL);
	ck_assert(attr.comp_mask == IBV_SRQ_INIT_ATTR_TYPE && !attr.cq);
	attr.attr.max_sge = 1;
	assert_ok(rdma_create_srq_ex(listener.id, &attr));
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
