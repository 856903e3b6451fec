/* A QP's queues: posting to them, and passing packets to and from the engine of its type. */
#include "transport/qp.h"

#include <stdlib.h>

#include "transport/datagram.h"
#include "transport/requester.h"
#include "transport/responder.h"
#include "transport/responses.h"
#include "transport/work.h"

/* Inline data takes the place of the scatter-gather list, so each gets the room of the larger. */
static int init_send_queue(struct qp *qp, struct ibv_qp_cap *cap)
{
	uint32_t room =
		MAX(MAX(cap->max_send_sge, 1) * sizeof(struct ibv_sge), cap->max_inline_data);
	int err = work_queue_init(&qp->sq, cap->max_send_wr, sizeof(struct send_wqe) + room);

	cap->max_send_wr = qp->sq.depth;
	cap->max_send_sge = MAX(cap->max_send_sge, 1);
	cap->max_inline_data = room;
	return err;
}

static int init_recv_queue(struct qp *qp, struct ibv_qp_cap *cap)
{
	if (!qp->rq) {
		int err = recv_queue_init(&qp->own_rq, cap->max_recv_wr, cap->max_recv_sge);

		if (err)
			return err;
		qp->rq = &qp->own_rq;
		qp->recv_domain = qp->domain;
	}
	cap->max_recv_wr = qp->own_rq.queue.depth;
	cap->max_recv_sge = qp->own_rq.max_sge;
	qp->responder.recv = malloc(qp->rq->queue.entry_size);
	return qp->responder.recv ? 0 : -ENOMEM;
}

int qp_init(struct qp *qp, struct ibv_qp_cap *cap)
{
	int err;

	qp->attr.cap = *cap;
	err = init_send_queue(qp, &qp->attr.cap);
	if (!err)
		err = init_recv_queue(qp, &qp->attr.cap);
	if (err)
		qp_free(qp);
	else
		*cap = qp->attr.cap;
	return err;
}

void qp_free(struct qp *qp)
{
	work_stop_sending(qp);
	free(qp->responder.fetches);
	free(qp->responder.recv);
	work_queue_free(&qp->own_rq.queue);
	work_queue_free(&qp->sq);
}

static bool is_atomic(enum ibv_wr_opcode opcode)
{
	return work_is_fetch(opcode) && opcode != IBV_WR_RDMA_READ;
}

static bool supports(const struct qp *qp, enum ibv_wr_opcode opcode)
{
	if (qp->type == IBV_QPT_UD)
		return opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM;
	return (unsigned)opcode <= IBV_WR_ATOMIC_FETCH_AND_ADD;
}

/* Copy the list, or the data that it names if that is to go inline. */
static int copy_local(const struct qp *qp, const struct ibv_send_wr *wr, struct send_wqe *wqe)
{
	bool is_inline = wqe->flags & IBV_SEND_INLINE;
	uint8_t *data = (uint8_t *)wqe->sges;
	uint64_t length = 0;

	if (wqe->sge_count > qp->attr.cap.max_send_sge || (wqe->sge_count && !wr->sg_list))
		return -EINVAL;
	for (uint32_t i = 0; i < wqe->sge_count; i++)
		length += wr->sg_list[i].length;
	if (length > (is_inline ? qp->attr.cap.max_inline_data : MAX_MESSAGE) ||
	    (is_atomic(wr->opcode) && length < sizeof(uint64_t)))
		return -EINVAL;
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

int qp_post_send(struct qp *qp, const struct ibv_send_wr *wr, const struct path *to)
{
	struct send_wqe *wqe = work_send_at(qp, qp->sq.tail);
	int err;

	if (qp->attr.qp_state < IBV_QPS_RTS || !supports(qp, wr->opcode))
		return -EINVAL;
	if (work_queue_count(&qp->sq) == qp->sq.depth)
		return -ENOMEM;
	*wqe = (struct send_wqe){ .wr_id = wr->wr_id,
				  .sge_count = wr->num_sge,
				  .opcode = wr->opcode,
				  .flags = wr->send_flags |
					   (qp->signals_all ? IBV_SEND_SIGNALED : 0),
				  .immediate = wr->imm_data };
	/* Programs leave this flag on for operations that send no data. */
	if (work_is_fetch(wr->opcode))
		wqe->flags &= ~IBV_SEND_INLINE;
	err = copy_local(qp, wr, wqe);
	if (err)
		return err;
	copy_remote(qp, wr, to, wqe);
	qp->sq.tail++;

	if (qp->attr.qp_state == IBV_QPS_ERR) {
		work_flush(qp);
	} else {
		requester_add(qp, wqe);
		qp->ops->wake(qp);
	}
	return 0;
}

int qp_post_recv(struct qp *qp, const struct ibv_recv_wr *wr)
{
	int err;

	if (qp->attr.qp_state == IBV_QPS_RESET || qp->rq != &qp->own_rq)
		return -EINVAL;
	err = recv_queue_post(qp->rq, wr);
	if (qp->attr.qp_state == IBV_QPS_ERR)
		work_flush(qp);
	return err;
}

static bool is_receiving(const struct qp *qp)
{
	return qp->attr.qp_state == IBV_QPS_RTR || qp->attr.qp_state == IBV_QPS_RTS;
}

bool qp_receive(struct qp *qp, const struct packet *packet, const struct path *from)
{
	unsigned traits = packet_traits(packet->opcode);
	bool is_datagram = traits & PACKET_DETH;

	if (!is_receiving(qp) || is_datagram != (qp->type == IBV_QPT_UD))
		return false;
	if (is_datagram)
		return datagram_receive(qp, packet, from);
	if (traits & PACKET_RESPONSE)
		return qp->attr.qp_state == IBV_QPS_RTS && requester_receive(qp, packet);
	return responder_receive(qp, packet);
}

void qp_transmit(struct qp *qp)
{
	if (qp->type == IBV_QPT_UD) {
		datagram_transmit(qp);
		return;
	}
	if (is_receiving(qp))
		responses_transmit(qp);
	if (qp->attr.qp_state == IBV_QPS_RTS)
		requester_transmit(qp);
}
