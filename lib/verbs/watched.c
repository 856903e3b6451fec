/*
 * The calls that post and poll, as WATCH_CALL() sees them. A context has these in place of the
 * plain ones only while calls are watched, so that otherwise the data path pays nothing.
 */
#include "strict/chaos.h"
#include "strict/late_write.h"
#include "verbs/calls.h"
#include "verbs/direct_wake.h"

#define as_poll_error(err) (-verbs_result("ibv_poll_cq", err))

/* The board stops showing the QP, since --chaos may now lose or delay its packets. */
static void rouse(struct soft_qp *qp)
{
	if (qp->core.resting)
		direct_wake_hide_qp(qp);
	strict_rouse(&qp->core);
}

void qp_note_post(struct ibv_qp *ibv, const struct call_scope *scope)
{
	struct soft_qp *qp = soft_qp(ibv);

	if (!scope->is_outermost || !chaos_is_on() || strict_has_checks() ||
	    !chaos_visit_post(scope->place))
		return;
	shard_lock(qp_shard(qp));
	rouse(qp);
	shard_unlock(qp_shard(qp));
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr)
{
#define as_send_error(err) post_result("ibv_post_send", err, bad_wr, wr)
	WATCH_CALL(ibv_post_send, as_send_error);
	qp_note_post(qp, &scope_);
	return soft_post_send(qp, wr, bad_wr);
}

static int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
#define as_recv_error(err) post_result("ibv_post_recv", err, bad_wr, wr)
	WATCH_CALL(ibv_post_recv, as_recv_error);
	qp_note_post(qp, &scope_);
	return soft_post_recv(qp, wr, bad_wr);
}

static int post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
#define as_srq_error(err) post_result("ibv_post_srq_recv", err, bad_wr, wr)
	WATCH_CALL(ibv_post_srq_recv, as_srq_error);
	return soft_post_srq_recv(srq, wr, bad_wr);
}

/* A busy loop would use up its place's early visits, so only its first empty poll may stall. */
int cq_poll_watched(struct soft_cq *cq, int count, void *entries, size_t entry_size)
{
	WATCH_CALL(ibv_poll_cq, as_poll_error);
	static FAST_THREAD_LOCAL bool was_empty;
	int taken = cq_poll(cq, count, entries, entry_size);

	/* A QP that rests adds its completions without letting a late write land first. */
	if (taken > 0 && !strict_has_checks())
		late_write_land();
	if (scope_.is_outermost && (taken || !was_empty))
		chaos_stall(scope_.place + !taken, STALL_ELSEWHERE);
	was_empty = !taken;
	return taken;
}

static int poll_cq(struct ibv_cq *cq, int count, struct ibv_wc *wc)
{
	return cq_poll_watched(soft_cq(cq), count, wc, sizeof(*wc));
}

static int req_notify_cq(struct ibv_cq *cq, int solicited_only)
{
#define as_notify_error(err) verbs_result("ibv_req_notify_cq", err)
	WATCH_CALL(ibv_req_notify_cq, as_notify_error);
	return soft_req_notify_cq(cq, solicited_only);
}

/* The program's threads may be reading these pointers. */
void context_watch_calls(struct ibv_context *context)
{
	__atomic_store_n(&context->ops.post_send, post_send, __ATOMIC_RELAXED);
	__atomic_store_n(&context->ops.post_recv, post_recv, __ATOMIC_RELAXED);
	__atomic_store_n(&context->ops.post_srq_recv, post_srq_recv, __ATOMIC_RELAXED);
	__atomic_store_n(&context->ops.poll_cq, poll_cq, __ATOMIC_RELAXED);
	__atomic_store_n(&context->ops.req_notify_cq, req_notify_cq, __ATOMIC_RELAXED);
}

int qp_watch(struct soft_qp *qp)
{
	struct ibv_cq *recv_cq = qp->first.ibv.recv_cq;

	rouse(qp);
	if (qp->core.strict || !(strict_is_on() || failures_include_requests()))
		return 0;
	return strict_watch_qp(&qp->core, recv_cq ? &soft_cq(recv_cq)->strict : NULL);
}
