/* The device's objects, used without the CM. */
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "ends.h"

static struct ibv_context *context;
static struct ibv_comp_channel *channel;
static struct ibv_pd *pd;
static struct ibv_cq *cq;
static struct ibv_srq *srq;
static struct ibv_qp *qps[3];

static void open_device(int cq_size)
{
	struct ibv_device **list = ibv_get_device_list(NULL);

	context = ibv_open_device(list[0]);
	ibv_free_device_list(list);
	channel = ibv_create_comp_channel(context);
	pd = ibv_alloc_pd(context);
	cq = ibv_create_cq(context, cq_size, &cq, channel, 0);
	ck_assert_ptr_nonnull(cq);
}

static struct ibv_qp *new_qp(enum ibv_qp_type type)
{
	struct ibv_qp_init_attr init = { NULL, cq, cq, srq, { 8, 8, 1, 1, 0 }, type };
	struct ibv_qp *qp = ibv_create_qp(pd, &init);

	ck_assert_ptr_nonnull(qp);
	return qp;
}

static struct ibv_qp_attr attributes(enum ibv_qp_state state, uint32_t dest_qpn)
{
	struct ibv_qp_attr attr = {
		.qp_state = state,
		.path_mtu = IBV_MTU_512,
		.qkey = 0x1111,
		.rq_psn = 0x2222,
		.sq_psn = 0x2222,
		.dest_qp_num = dest_qpn,
		.qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
		.max_rd_atomic = 3,
		.max_dest_rd_atomic = 4,
		.min_rnr_timer = 5,
		.port_num = 1,
		.timeout = 20,
		.retry_cnt = 6,
		.rnr_retry = 2,
		.ah_attr = { .grh = { .flow_label = 7, .hop_limit = 8, .traffic_class = 9 },
			     .sl = 1,
			     .is_global = 1,
			     .port_num = 1 }
	};

	inet_pton(AF_INET6, "::ffff:127.0.0.1", &attr.ah_attr.grh.dgid);
	return attr;
}

/* From the InfiniBand specification: what leads to INIT, RTR and RTS. */
static const int rc_masks[] = { [IBV_QPS_INIT] = 0x39, 0x129181, 0x12e01 };
static const int ud_masks[] = { [IBV_QPS_INIT] = 0x71, 0x1, 0x10001 };

static int mask_for(const struct ibv_qp *qp, enum ibv_qp_state state)
{
	return (qp->qp_type == IBV_QPT_RC ? rc_masks : ud_masks)[state];
}

static void take_to(struct ibv_qp *qp, enum ibv_qp_state last, uint32_t dest_qpn)
{
	for (enum ibv_qp_state state = qp_state(qp) + 1; state <= last; state++)
		assert_ok(ibv_modify_qp(qp, (struct ibv_qp_attr[]){ attributes(state, dest_qpn) },
					mask_for(qp, state)));
}

static void set_state(struct ibv_qp *qp, enum ibv_qp_state state)
{
	assert_ok(ibv_modify_qp(qp, &(struct ibv_qp_attr){ .qp_state = state }, IBV_QP_STATE));
}

static struct ibv_qp *looped_qp(void)
{
	struct ibv_qp *qp = new_qp(IBV_QPT_RC);

	take_to(qp, IBV_QPS_RTS, qp->qp_num);
	return qp;
}

static int post_empty(struct ibv_qp *qp, enum ibv_wr_opcode opcode, unsigned flags)
{
	struct ibv_send_wr *bad;

	return ibv_post_send(qp, &(struct ibv_send_wr){ .opcode = opcode, .send_flags = flags },
			     &bad);
}

static int post_empty_recv(struct ibv_qp *qp, uint64_t wr_id)
{
	struct ibv_recv_wr wr = { .wr_id = wr_id }, *bad;

	return qp->srq ? ibv_post_srq_recv(qp->srq, &wr, &bad) : ibv_post_recv(qp, &wr, &bad);
}

static void expect_async(enum ibv_event_type type, const void *element)
{
	struct ibv_async_event event;

	ck_assert(is_readable(context->async_fd, PATIENCE_MS));
	assert_ok(ibv_get_async_event(context, &event));
	ck_assert_int_eq(event.event_type, type);
	ck_assert_ptr_eq(event.element.qp, element);
	ibv_ack_async_event(&event);
}

LOOP_TEST(each_step_needs_all_of_its_attributes_and_no_foreign_one, 2)
{
	/* A UD QP would open port 4791 on this machine's own interface. */
	setenv("URCM_NIC", "lo", 1);
	open_device(16);
	qps[0] = new_qp(_i ? IBV_QPT_UD : IBV_QPT_RC);
	for (enum ibv_qp_state state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++) {
		struct ibv_qp_attr attr = attributes(state, 2), next = attributes(state + 1, 2);
		int mask = mask_for(qps[0], state);

		for (int bit = 2; bit <= mask; bit *= 2)
			if (mask & bit)
				ck_assert_int_eq(ibv_modify_qp(qps[0], &attr, mask & ~bit), EINVAL);
		ck_assert_int_eq(
			ibv_modify_qp(qps[0], &attr, mask | (_i ? IBV_QP_AV : IBV_QP_QKEY)),
			EINVAL);
		if (state < IBV_QPS_RTS)
			ck_assert_int_eq(ibv_modify_qp(qps[0], &next, mask_for(qps[0], state + 1)),
					 EINVAL);
		ck_assert_int_eq(post_empty(qps[0], IBV_WR_SEND, 0), EINVAL);
		ck_assert_int_eq(qp_state(qps[0]), state - 1);
		take_to(qps[0], state, 2);
	}
}

TEST(a_value_out_of_range_changes_nothing)
{
	struct ibv_qp_attr bad[5], seen;
	struct ibv_qp_init_attr init;

	open_device(16);
	take_to(qps[0] = new_qp(IBV_QPT_RC), IBV_QPS_INIT, 0);
	for (int i = 0; i < COUNT(bad); i++)
		bad[i] = attributes(IBV_QPS_RTR, 2);
	bad[0].path_mtu = 6;
	bad[1].max_dest_rd_atomic = 129;
	bad[2].min_rnr_timer = 32;
	bad[3].ah_attr.is_global = 0;
	bad[4].ah_attr.grh.sgid_index = 255;
	for (int i = 0; i < COUNT(bad); i++)
		ck_assert_int_eq(ibv_modify_qp(qps[0], &bad[i], rc_masks[IBV_QPS_RTR]), EINVAL);
	assert_ok(ibv_query_qp(qps[0], &seen, 0, &init));
	ck_assert(seen.qp_state == IBV_QPS_INIT && !seen.rq_psn && !seen.dest_qp_num);
}

TEST(a_query_returns_all_that_was_set)
{
	struct ibv_qp_attr set, seen;
	struct ibv_qp_init_attr init;

	open_device(16);
	qps[0] = looped_qp();
	set = attributes(IBV_QPS_RTS, qps[0]->qp_num);
	assert_ok(ibv_query_qp(qps[0], &seen, ~0, &init));
#define SAME(member) ck_assert_mem_eq(&seen.member, &set.member, sizeof(set.member))
	SAME(qp_state);
	SAME(path_mtu);
	SAME(rq_psn);
	SAME(sq_psn);
	SAME(dest_qp_num);
	SAME(qp_access_flags);
	SAME(max_rd_atomic);
	SAME(max_dest_rd_atomic);
	SAME(min_rnr_timer);
	SAME(port_num);
	SAME(timeout);
	SAME(retry_cnt);
	SAME(rnr_retry);
	SAME(ah_attr.grh.dgid);
	SAME(ah_attr.grh.flow_label);
	SAME(ah_attr.grh.hop_limit);
	SAME(ah_attr.grh.traffic_class);
	SAME(ah_attr.sl);
	ck_assert(init.send_cq == cq && init.qp_type == IBV_QPT_RC && init.cap.max_send_wr == 8);
}

TEST(a_qp_flushes_in_error_and_serves_again_after_a_reset)
{
	struct ibv_wc wc;

	open_device(16);
	qps[0] = looped_qp();
	assert_ok(post_empty_recv(qps[0], 1));
	set_state(qps[0], IBV_QPS_ERR);
	assert_ok(post_empty_recv(qps[0], 2));
	ck_assert_uint_eq(completion(cq, IBV_WC_WR_FLUSH_ERR).wr_id, 1);
	ck_assert_uint_eq(completion(cq, IBV_WC_WR_FLUSH_ERR).wr_id, 2);
	set_state(qps[0], IBV_QPS_RESET);
	ck_assert_int_eq(post_empty_recv(qps[0], 3), EINVAL);
	take_to(qps[0], IBV_QPS_RTS, qps[0]->qp_num);
	assert_ok(post_empty_recv(qps[0], 4));
	assert_ok(post_empty(qps[0], IBV_WR_SEND, 0));
	ck_assert_uint_eq(completion(cq, IBV_WC_SUCCESS).wr_id, 4);
	ck_assert_msg(ibv_poll_cq(cq, 1, &wc) == 0, "an unsignalled send has no completion");
}

TEST(a_send_waits_for_a_peer_that_is_not_ready_and_then_announces_itself)
{
	open_device(16);
	qps[0] = new_qp(IBV_QPT_RC);
	qps[1] = new_qp(IBV_QPT_RC);
	take_to(qps[0], IBV_QPS_RTS, qps[1]->qp_num);
	assert_ok(post_empty(qps[0], IBV_WR_RDMA_WRITE, IBV_SEND_SIGNALED));
	take_to(qps[1], IBV_QPS_RTR, qps[0]->qp_num);
	completion(cq, IBV_WC_SUCCESS);
	expect_async(IBV_EVENT_COMM_EST, qps[1]);
}

TEST(posting_stops_at_the_first_request_that_does_not_fit)
{
	struct ibv_send_wr wrs[9] = { 0 }, *bad;
	struct ibv_sge sges[2] = { { .length = 17 } };

	open_device(16);
	take_to(qps[0] = new_qp(IBV_QPT_RC), IBV_QPS_RTS, 2);
	ck_assert_int_eq(
		ibv_post_send(qps[0], &(struct ibv_send_wr){ .sg_list = sges, .num_sge = 2 }, &bad),
		EINVAL);
	ck_assert_int_eq(ibv_post_send(qps[0],
				       &(struct ibv_send_wr){ .sg_list = sges,
							      .num_sge = 1,
							      .send_flags = IBV_SEND_INLINE },
				       &bad),
			 EINVAL);
	ck_assert_int_eq(post_empty(qps[0], IBV_WR_TSO, 0), EINVAL);
	ck_assert_int_eq(post_empty(qps[0], IBV_WR_ATOMIC_FETCH_AND_ADD, 0), EINVAL);
	for (int i = 0; i < 8; i++) {
		wrs[i].next = &wrs[i + 1];
		assert_ok(post_empty_recv(qps[0], i));
	}
	ck_assert_int_eq(ibv_post_send(qps[0], wrs, &bad), ENOMEM);
	ck_assert_ptr_eq(bad, &wrs[8]);
	ck_assert_int_eq(post_empty_recv(qps[0], 8), ENOMEM);
}

static void send_to_self(struct ibv_qp *qp, unsigned flags)
{
	assert_ok(post_empty_recv(qp, 0));
	assert_ok(post_empty(qp, IBV_WR_SEND, flags));
}

TEST(an_armed_cq_gives_one_event_for_what_it_was_armed_for)
{
	struct ibv_cq *woken;
	void *cq_context;

	open_device(16);
	qps[0] = looped_qp();
	fcntl(channel->fd, F_SETFL, O_NONBLOCK);
	send_to_self(qps[0], 0);
	assert_ok(ibv_req_notify_cq(cq, 1));
	send_to_self(qps[0], IBV_SEND_SIGNALED);
	assert_fails(ibv_get_cq_event(channel, &woken, &cq_context), EAGAIN);
	send_to_self(qps[0], IBV_SEND_SOLICITED);
	send_to_self(qps[0], IBV_SEND_SOLICITED);
	ck_assert(is_readable(channel->fd, 0));
	assert_ok(ibv_get_cq_event(channel, &woken, &cq_context));
	ck_assert(woken == cq && cq_context == &cq && !is_readable(channel->fd, 0));
	ibv_ack_cq_events(cq, 1);

	assert_ok(ibv_req_notify_cq(cq, 0));
	send_to_self(qps[0], 0);
	ck_assert(is_readable(channel->fd, 0));
	assert_ok(ibv_destroy_qp(qps[0]));
	assert_ok(ibv_destroy_cq(cq));
	ck_assert(!is_readable(channel->fd, 0));
	assert_ok(ibv_destroy_comp_channel(channel));
	assert_ok(ibv_dealloc_pd(pd));
	assert_ok(ibv_close_device(context));
}

TEST(a_cq_can_grow_and_says_when_it_overflows)
{
	struct ibv_wc wcs[64];

	setenv("URCM_LOG", "off", 1);
	open_device(2);
	qps[0] = looped_qp();
	for (int i = 0; i < 2; i++)
		send_to_self(qps[0], 0);
	ck_assert_int_eq(ibv_resize_cq(cq, 1), EINVAL);
	assert_ok(ibv_resize_cq(cq, 20));
	for (int i = 2; i < cq->cqe; i++)
		send_to_self(qps[0], 0);
	ck_assert(!is_readable(context->async_fd, 0));
	send_to_self(qps[0], 0);
	expect_async(IBV_EVENT_CQ_ERR, cq);
	expect_async(IBV_EVENT_QP_FATAL, qps[0]);
	ck_assert_int_eq(qp_state(qps[0]), IBV_QPS_ERR);
	ck_assert_int_eq(ibv_poll_cq(cq, COUNT(wcs), wcs), cq->cqe);
}

TEST(qps_share_a_receive_queue)
{
	struct ibv_srq_attr attr = { .srq_limit = 2 };

	open_device(16);
	srq = ibv_create_srq(pd, &(struct ibv_srq_init_attr){ .attr = { 4, 1 } });
	qps[0] = looped_qp();
	qps[1] = looped_qp();
	for (int i = 0; i < 3; i++)
		assert_ok(post_empty_recv(qps[0], i));
	assert_ok(ibv_modify_srq(srq, &attr, IBV_SRQ_LIMIT));
	for (int i = 0; i < 2; i++) {
		struct ibv_wc wc;

		ck_assert(!is_readable(context->async_fd, 0));
		assert_ok(post_empty(qps[i], IBV_WR_SEND, 0));
		wc = completion(cq, IBV_WC_SUCCESS);
		ck_assert(wc.wr_id == (uint64_t)i && wc.qp_num == qps[i]->qp_num);
	}
	expect_async(IBV_EVENT_SRQ_LIMIT_REACHED, srq);
	assert_ok(ibv_query_srq(srq, &attr));
	ck_assert(attr.srq_limit == 0 && attr.max_wr == 4);

	set_state(qps[0], IBV_QPS_ERR);
	expect_async(IBV_EVENT_QP_LAST_WQE_REACHED, qps[0]);
	assert_ok(post_empty(qps[1], IBV_WR_SEND, 0));
	ck_assert_uint_eq(completion(cq, IBV_WC_SUCCESS).wr_id, 2);
	ck_assert_int_eq(ibv_destroy_srq(srq), EBUSY);
	set_state(qps[1], IBV_QPS_ERR);
	assert_ok(ibv_destroy_qp(qps[0]));
	assert_ok(ibv_destroy_qp(qps[1]));
	ck_assert_msg(!is_readable(context->async_fd, 0), "events go with their QP");
	assert_ok(ibv_destroy_srq(srq));
}

TEST(the_limits_that_are_advertised_are_those_that_hold)
{
	struct ibv_qp_init_attr init = { .qp_type = IBV_QPT_RC };
	struct ibv_device_attr limits;
	uint32_t *members[] = { &init.cap.max_send_wr, &init.cap.max_recv_wr,
				&init.cap.max_send_sge, &init.cap.max_recv_sge,
				&init.cap.max_inline_data };

	open_device(16);
	assert_ok(ibv_query_device(context, &limits));
	init.send_cq = init.recv_cq = cq;
	init.cap = (struct ibv_qp_cap){ limits.max_qp_wr, limits.max_qp_wr, limits.max_sge,
					limits.max_sge, 1024 };
	for (int i = 0; i < COUNT(members); i++) {
		++*members[i];
		assert_null(ibv_create_qp(pd, &init), EINVAL);
		--*members[i];
	}
	assert_ok(ibv_destroy_qp(ibv_create_qp(pd, &init)));
	assert_null(ibv_create_cq(context, limits.max_cqe + 1, NULL, NULL, 0), EINVAL);
	assert_ok(ibv_destroy_cq(ibv_create_cq(context, limits.max_cqe, NULL, NULL, 0)));
	init.qp_type = IBV_QPT_RAW_PACKET;
	assert_null(ibv_create_qp(pd, &init), EOPNOTSUPP);
}
