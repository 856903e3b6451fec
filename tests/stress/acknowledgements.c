/*
 * Destroying an object waits for its asynchronous events to be acknowledged, and no longer. The
 * events are raised from within, since some need a second host or a fault to come about.
 */
#include <unistd.h>

#include "api/pair.h"
#include "api/process.h"
#include "verbs/calls.h"

/* Whom each event is about, as ibv_get_async_event(3) has it. The device has no WQs. */
static const enum subject {
	PORT_OR_DEVICE,
	CQ,
	QP,
	SRQ
} subjects[IBV_EVENT_GID_CHANGE + 1] = {
	[IBV_EVENT_CQ_ERR] = CQ,
	[IBV_EVENT_QP_FATAL] = QP,
	[IBV_EVENT_QP_REQ_ERR] = QP,
	[IBV_EVENT_QP_ACCESS_ERR] = QP,
	[IBV_EVENT_COMM_EST] = QP,
	[IBV_EVENT_SQ_DRAINED] = QP,
	[IBV_EVENT_PATH_MIG] = QP,
	[IBV_EVENT_PATH_MIG_ERR] = QP,
	[IBV_EVENT_QP_LAST_WQE_REACHED] = QP,
	[IBV_EVENT_SRQ_ERR] = SRQ,
	[IBV_EVENT_SRQ_LIMIT_REACHED] = SRQ,
};

static struct ibv_srq *srq;

static void raise_event(enum ibv_event_type type)
{
	struct ibv_async_event event = { .event_type = type };
	struct event_acks *acks = &soft_device(near.context->device)->other_events;

	if (subjects[type] == CQ) {
		event.element.cq = near.cq;
		acks = &soft_cq(near.cq)->async;
	} else if (subjects[type] == QP) {
		event.element.qp = near.qp;
		acks = &qp_handle(near.qp)->async;
	} else if (subjects[type] == SRQ) {
		event.element.srq = srq;
		acks = &soft_srq(srq)->async;
	}
	async_raise(near.context, event, acks);
}

static void *destroy_all(void *unused)
{
	assert_ok(ibv_destroy_qp(near.qp));
	assert_ok(ibv_destroy_srq(srq));
	assert_ok(ibv_destroy_cq(near.cq));
	return NULL;
}

LOOP_TEST(an_event_holds_up_its_objects_destruction_until_it_is_acknowledged, COUNT(subjects))
{
	struct ibv_async_event event;
	pthread_t thread;

	create_qp(&near, IBV_QPT_RC, 0);
	srq = ibv_create_srq(near.pd, &(struct ibv_srq_init_attr){ .attr = { 1, 1 } });
	raise_event(_i);
	assert_ok(ibv_get_async_event(near.context, &event));
	assert_ok(pthread_create(&thread, NULL, destroy_all, NULL));
	if (subjects[_i] != PORT_OR_DEVICE) {
		await_sleep();
		ck_assert_int_eq(pthread_tryjoin_np(thread, NULL), EBUSY);
		ibv_ack_async_event(&event);
	}
	assert_ok(pthread_join(thread, NULL));
	if (subjects[_i] == PORT_OR_DEVICE)
		ibv_ack_async_event(&event);
}
