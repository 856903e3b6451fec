/* Posting work requests: checking each, and copying it to its queue. */
#include <assert.h>
#include <inttypes.h>

#include "base/names.h"
#include "transport/requester.h"
#include "transport/work.h"

static bool is_atomic(enum ibv_wr_opcode opcode)
{
	return opcode == IBV_WR_ATOMIC_CMP_AND_SWP || opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
}

bool qp_type_supports(enum ibv_qp_type type, enum ibv_wr_opcode opcode)
{
	if ((unsigned)opcode > IBV_WR_SEND_WITH_INV && !work_is_rd_atomic(opcode))
		return false;
	if (type == IBV_QPT_UD)
		return opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM;
	if (type == IBV_QPT_UC)
		return !work_is_rd_atomic(opcode) && opcode != IBV_WR_SEND_WITH_INV;
	return type == IBV_QPT_RC || type == IBV_QPT_XRC_SEND;
}

/* Copy the scatter-gather list or, for an inline request, the data itself. */
static int copy_local(const struct qp *qp, const struct ibv_send_wr *wr, struct send_wqe *wqe)
{
	bool is_inline = wqe->flags & IBV_SEND_INLINE;
	uint8_t *data = (uint8_t *)wqe->sges;
	uint64_t length = 0;

	if (wqe->sge_count > qp->attr.cap.max_send_sge)
		return refuse(EINVAL, "num_sge is %d, and the QP's max_send_sge is %u", wr->num_sge,
			      qp->attr.cap.max_send_sge);
	if (wqe->sge_count && !wr->sg_list)
		return refuse(EINVAL, "num_sge is %d, and sg_list is NULL", wr->num_sge);
	for (uint32_t i = 0; i < wqe->sge_count; i++)
		length += wr->sg_list[i].length;
	if (is_inline && wr->opcode != WR_ATOMIC_WRITE && length > qp->attr.cap.max_inline_data)
		return refuse(EINVAL,
			      "%" PRIu64 " bytes are inline, and the QP's max_inline_data is %u",
			      length, qp->attr.cap.max_inline_data);
	if (length > qp->max_message)
		return refuse(EINVAL, "the message has %" PRIu64 " bytes, and max_msg_sz is %u",
			      length, qp->max_message);
	if ((is_atomic(wr->opcode) && length < sizeof(uint64_t)) ||
	    (wr->opcode == WR_ATOMIC_WRITE && length != sizeof(uint64_t)))
		return refuse(EINVAL, "an atomic needs 8 bytes, and its SGEs have %" PRIu64,
			      length);
	wqe->length = is_atomic(wr->opcode) ? sizeof(uint64_t) : length;
	for (uint32_t i = 0; i < wqe->sge_count; i++) {
		const struct ibv_sge *sge = &wr->sg_list[i];

		if (!is_inline)
			wqe->sges[i] = *sge;
		else if (sge->length)
			data = mempcpy(data, (const void *)(uintptr_t)sge->addr, sge->length);
	}
	return 0;
}

static void copy_remote(const struct qp *qp, const struct ibv_send_wr *wr, const struct path *to,
			struct send_wqe *wqe)
{
	if (qp->type == IBV_QPT_XRC_SEND)
		wqe->remote.srqn = wr->qp_type.xrc.remote_srqn;
	if (qp->type == IBV_QPT_UD) {
		wqe->datagram.path = *to;
		wqe->datagram.qpn = wr->wr.ud.remote_qpn;
		wqe->datagram.qkey = wr->wr.ud.remote_qkey;
	} else if (is_atomic(wr->opcode)) {
		bool adds = wr->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;

		wqe->remote.address = wr->wr.atomic.remote_addr;
		wqe->remote.rkey = wr->wr.atomic.rkey;
		wqe->remote.swap_add = adds ? wr->wr.atomic.compare_add : wr->wr.atomic.swap;
		wqe->remote.compare = adds ? 0 : wr->wr.atomic.compare_add;
	} else {
		wqe->remote.address = wr->wr.rdma.remote_addr;
		wqe->remote.rkey = wr->wr.rdma.rkey;
	}
}

/* The program chooses only the lowest byte of the window's new key. */
static int copy_binding(const struct ibv_send_wr *wr, struct mw_binding *binding)
{
	const struct ibv_mw_bind_info *info = &wr->bind_mw.bind_info;

	if (!wr->bind_mw.mw || (info->length && !info->mr))
		return refuse(EINVAL, "the bind's %s is NULL", wr->bind_mw.mw ? "mr" : "mw");
	*binding = (struct mw_binding){ .address = info->addr,
					.length = info->length,
					.window_key = (wr->bind_mw.mw->rkey & ~UINT8_MAX) |
						      (uint8_t)wr->bind_mw.rkey,
					.region_key = info->length ? info->mr->lkey : 0,
					.access = info->mw_access_flags };
	return 0;
}

void qp_describe_flush(struct ibv_send_wr *wr, uint32_t rkey, uint64_t address, uint64_t length,
		       uint8_t placement, uint8_t selectivity)
{
	wr->wr.atomic.rkey = rkey;
	wr->wr.atomic.remote_addr = address;
	wr->wr.atomic.compare_add = length;
	wr->wr.atomic.swap = placement << 8 | selectivity;
}

static int copy_flush(const struct ibv_send_wr *wr, struct send_wqe *wqe)
{
	uint8_t placement = wr->wr.atomic.swap >> 8, selectivity = wr->wr.atomic.swap;
	uint64_t length = selectivity == FLUSH_RANGE ? wr->wr.atomic.compare_add : 0;

	if (!placement || placement > (FLUSH_GLOBAL | FLUSH_PERSISTENT) || selectivity > FLUSH_MR ||
	    length > UINT32_MAX)
		return refuse(
			EINVAL,
			"a FLUSH cannot have placement %u, selectivity %u and length %" PRIu64,
			placement, selectivity, length);
	wqe->remote.address = wr->wr.atomic.remote_addr;
	wqe->remote.rkey = wr->wr.atomic.rkey;
	wqe->remote.srqn = wr->qp_type.xrc.remote_srqn;
	wqe->remote.flush_length = length;
	wqe->remote.placement = placement;
	wqe->remote.selectivity = selectivity;
	return 0;
}

int qp_stage_send(struct qp *qp, uint32_t staged, const struct ibv_send_wr *wr,
		  const struct path *to)
{
	struct send_wqe *wqe = work_send_at(qp, qp->sq.tail + staged);

	if (qp->attr.qp_state < IBV_QPS_RTS)
		return refuse(EINVAL, "QP %#x is in %s, and takes no sends before RTS",
			      qp->domain.qpn, qp_state_name(qp->attr.qp_state));
	if (!qp_type_supports(qp->type, wr->opcode))
		return refuse(EINVAL, "a QP of type %s does not support opcode %u (%s)",
			      qp_type_name(qp->type), wr->opcode, wr_opcode_name(wr->opcode));
	if (work_queue_count(&qp->sq) + staged == qp->sq.depth)
		return refuse(ENOMEM, "the send queue of QP %#x is full, with %u requests",
			      qp->domain.qpn, qp->sq.depth);
	*wqe = (struct send_wqe){ .wr_id = wr->wr_id,
				  .opcode = wr->opcode,
				  .flags = wr->send_flags |
					   (qp->signals_all ? IBV_SEND_SIGNALED : 0),
				  .immediate = wr->imm_data };
	if (work_is_local(wr->opcode))
		return wr->opcode == IBV_WR_BIND_MW ? copy_binding(wr, &wqe->binding) : 0;
	if (wr->opcode == WR_FLUSH)
		return copy_flush(wr, wqe);
	/* Programs leave this flag on for operations that send no data. */
	if (work_returns_data(wr->opcode))
		wqe->flags &= ~IBV_SEND_INLINE;
	wqe->sge_count = wr->num_sge;
	copy_remote(qp, wr, to, wqe);
	return copy_local(qp, wr, wqe);
}

void qp_post_staged(struct qp *qp, uint32_t count)
{
	assert(work_queue_count(&qp->sq) + count <= qp->sq.depth);
	if (qp->attr.qp_state >= IBV_QPS_SQE) {
		qp->sq.tail += count;
		work_flush(qp);
		return;
	}
	while (count--)
		requester_add(qp, work_send_at(qp, qp->sq.tail++));
	qp->ops->wake(qp);
}

int qp_post_recv(struct qp *qp, const struct ibv_recv_wr *wr)
{
	int err;

	if (qp->attr.qp_state == IBV_QPS_RESET)
		return refuse(EINVAL, "QP %#x is in RESET, and takes no receives before INIT",
			      qp->domain.qpn);
	if (qp->rq != &qp->own_rq || work_transport(qp) == TRANSPORT_XRC)
		return refuse(EINVAL, "QP %#x has no receive queue of its own; post to an SRQ",
			      qp->domain.qpn);
	err = recv_queue_post(qp->rq, wr);
	if (qp->attr.qp_state == IBV_QPS_ERR)
		work_flush(qp);
	return err;
}
