#include "transport/work.h"

#include <assert.h>
#include <inttypes.h>

#include "base/names.h"

enum ibv_wc_status work_map(const struct qp *qp, struct send_wqe *wqe, uint32_t offset,
			    uint32_t length, struct span *span)
{
	if (wqe->flags & IBV_SEND_INLINE) {
		assert(offset + length <= qp->sq.entry_size - sizeof(*wqe));
		span->count = 1;
		span->is_remote = false;
		span->pieces[0] = (struct piece){ NULL, (uintptr_t)wqe->sges + offset, length };
		return IBV_WC_SUCCESS;
	}
	return memory_map(&qp->domain, wqe->sges, wqe->sge_count, offset, length,
			  work_returns_data(wqe->opcode) ? IBV_ACCESS_LOCAL_WRITE : 0, span);
}

int work_emit(struct qp *qp, const struct path *to, struct packet *packet,
	      const struct span *payload)
{
	const struct carrier *carrier = carrier_of(&qp->endpoint, to);
	struct outgoing out = { to, packet };
	struct room body;
	int err;

	if (packet->length && pacer_holds(&qp->pacer))
		return -EAGAIN;
	packet->transport = work_transport(qp);
	packet->mig_req = qp->attr.path_mig_state == IBV_MIG_MIGRATED;
	packet->pkey = qp->pkey;
	packet->marks |= to->marks;
	out.size = packet_size(packet);
	err = carrier->reserve(&qp->endpoint, &out);
	if (err)
		return err;
	body = (struct room){ packet_encode(packet, out.room.bytes), out.room.copier };
	if (payload && !span_read(payload, body))
		return same_reason(-EFAULT);
	carrier->commit(&qp->endpoint, &out);
	qp->sent_packets++;
	qp->sent_bytes += packet->length;
	qp->pacer.credit_bytes -= packet->length;
	return 0;
}

void work_complete_send(struct qp *qp, enum ibv_wc_status status)
{
	static const enum ibv_wc_opcode opcodes[] = {
		[IBV_WR_RDMA_WRITE] = IBV_WC_RDMA_WRITE,
		[IBV_WR_RDMA_WRITE_WITH_IMM] = IBV_WC_RDMA_WRITE,
		[IBV_WR_SEND] = IBV_WC_SEND,
		[IBV_WR_SEND_WITH_IMM] = IBV_WC_SEND,
		[IBV_WR_RDMA_READ] = IBV_WC_RDMA_READ,
		[IBV_WR_ATOMIC_CMP_AND_SWP] = IBV_WC_COMP_SWAP,
		[IBV_WR_ATOMIC_FETCH_AND_ADD] = IBV_WC_FETCH_ADD,
		[IBV_WR_LOCAL_INV] = IBV_WC_LOCAL_INV,
		[IBV_WR_BIND_MW] = IBV_WC_BIND_MW,
		[IBV_WR_SEND_WITH_INV] = IBV_WC_SEND,
		[WR_FLUSH] = WC_FLUSH,
		[WR_ATOMIC_WRITE] = WC_ATOMIC_WRITE,
	};
	const struct send_wqe *wqe = work_send_at(qp, qp->sq.head);

	assert(work_queue_count(&qp->sq) > 0);
	qp->sq.head++;
	if (status == IBV_WC_SUCCESS && !(wqe->flags & IBV_SEND_SIGNALED))
		return;
	qp->ops->complete_send(qp, &(struct ibv_wc){ .wr_id = wqe->wr_id,
						     .status = status,
						     .opcode = opcodes[wqe->opcode],
						     .byte_len = status ? 0 : wqe->length,
						     .qp_num = qp->domain.qpn });
}

static bool run_local(struct qp *qp, const struct send_wqe *wqe)
{
	struct region *window;

	assert(work_is_local(wqe->opcode));
	if (wqe->opcode == IBV_WR_BIND_MW)
		return mw_bind(&qp->domain, &wqe->binding);
	window = mw_find_bound(&qp->domain, wqe->invalidate_rkey);
	if (window)
		mw_unbind(window);
	return window != NULL;
}

void work_run_local(struct qp *qp)
{
	if (run_local(qp, work_send_at(qp, qp->sq.head)))
		work_complete_send(qp, IBV_WC_SUCCESS);
	else
		work_fail_send(qp, same_reason(IBV_WC_MW_BIND_ERR));
}

bool work_take_recv(struct qp *qp)
{
	struct recv_queue *rq = qp->rq;

	if (qp->responder.holds_recv)
		return true;
	if (!recv_queue_take(rq, qp->responder.recv))
		return false;
	qp->responder.holds_recv = true;
	if (work_queue_count(&rq->queue) < rq->limit) {
		rq->limit = 0;
		qp->ops->raise(qp, IBV_EVENT_SRQ_LIMIT_REACHED);
	}
	return true;
}

enum ibv_wc_status work_map_recv(const struct qp *qp, uint32_t offset, uint32_t length,
				 struct span *span)
{
	const struct recv_wqe *wqe = qp->responder.recv;
	struct domain domain = { qp->domain.regions, qp->rq->pd };

	assert(qp->responder.holds_recv);
	return memory_map(&domain, wqe->sges, wqe->sge_count, offset, length,
			  IBV_ACCESS_LOCAL_WRITE, span);
}

void work_complete_recv(struct qp *qp, struct ibv_wc *wc, const struct packet *last)
{
	unsigned traits = last ? packet_traits(last) : 0;

	assert(qp->responder.holds_recv);
	wc->wr_id = qp->responder.recv->wr_id;
	wc->qp_num = qp->domain.qpn;
	wc->opcode = traits & PACKET_WRITE ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RECV;
	if (traits & PACKET_IMMEDIATE) {
		wc->wc_flags |= IBV_WC_WITH_IMM;
		wc->imm_data = last->immediate;
	} else if (traits & PACKET_IETH) {
		wc->wc_flags |= IBV_WC_WITH_INV;
		wc->invalidated_rkey = last->invalidate_rkey;
	}
	qp->responder.holds_recv = false;
	qp->ops->complete_recv(qp, wc, last && last->solicited);
}

COLD void work_fail_recv(struct qp *qp, enum ibv_wc_status status)
{
	explain("QP %#x: the receive with wr_id %#" PRIx64 " completes with %s", qp->domain.qpn,
		qp->responder.recv->wr_id, wc_status_name(status));
	work_complete_recv(qp, &(struct ibv_wc){ .status = status }, NULL);
	qp->responder.has_failed_recv = true;
}

void work_flush(struct qp *qp)
{
	enum ibv_wc_status status = because(IBV_WC_WR_FLUSH_ERR, "the QP is in the %s state",
					    qp_state_name(qp->attr.qp_state));
	uint32_t sends = work_queue_count(&qp->sq), receives = 0;

	assert(qp->attr.qp_state == IBV_QPS_SQE || qp->attr.qp_state == IBV_QPS_ERR);
	while (work_queue_count(&qp->sq))
		work_complete_send(qp, status);
	/* A shared receive queue keeps its entries for the other QPs. */
	for (; qp->attr.qp_state == IBV_QPS_ERR &&
	       (qp->responder.holds_recv || (qp->rq == &qp->own_rq && work_take_recv(qp)));
	     receives++)
		work_complete_recv(qp, &(struct ibv_wc){ .status = status }, NULL);
	if (sends || receives)
		explain("QP %#x: %u sends and %u receives complete with %s", qp->domain.qpn, sends,
			receives, wc_status_name(status));
}

void work_stop_sending(struct qp *qp)
{
	timer_stop(qp->timers, &qp->requester.timer);
	pacer_stop(qp);
	cwnd_end_turn(&qp->requester.share, CWND_NOTHING);
	cwnd_charge(&qp->requester.share, 0);
	qp->requester.share.cwnd = NULL;
}

static void enter_error_state(struct qp *qp, enum ibv_wc_status cause)
{
	enum ibv_qp_state old = qp->attr.qp_state;

	if (old == IBV_QPS_ERR)
		return;
	qp->attr.qp_state = IBV_QPS_ERR;
	qp->attr.sq_draining = false;
	qp->ops->trace(qp, old, cause);
	work_stop_sending(qp);
	work_flush(qp);
	if (qp->rq != &qp->own_rq || qp->type == IBV_QPT_XRC_RECV)
		qp->ops->raise(qp, IBV_EVENT_QP_LAST_WQE_REACHED);
}

COLD void work_fail(struct qp *qp, enum ibv_wc_status cause)
{
	if (cause && qp->attr.qp_state != IBV_QPS_ERR)
		explain("QP %#x enters the error state", qp->domain.qpn);
	enter_error_state(qp, cause);
}

COLD void work_fail_send(struct qp *qp, enum ibv_wc_status status)
{
	const struct send_wqe *wqe = work_send_at(qp, qp->sq.head);
	enum ibv_qp_state old = qp->attr.qp_state;

	explain("QP %#x: the %s with wr_id %#" PRIx64 " completes with %s", qp->domain.qpn,
		wr_opcode_name(wqe->opcode), wqe->wr_id, wc_status_name(status));
	work_complete_send(qp, status);
	if (qp->type != IBV_QPT_UC && qp->type != IBV_QPT_UD) {
		enter_error_state(qp, status);
		return;
	}
	qp->attr.qp_state = IBV_QPS_SQE;
	qp->attr.sq_draining = false;
	qp->ops->trace(qp, old, status);
	work_flush(qp);
}
