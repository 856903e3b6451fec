#include "transport/fast_path.h"

#include "base/hint.h"
#include "transport/requests.h"
#include "transport/responses.h"
#include "transport/work.h"

/* Longer ones gain nothing here, and are copied with more care. */
enum { LONGEST_PAYLOAD = 1024 };

bool fast_path_still_applies(const struct qp *qp)
{
	return !qp->strict && qp->attr.path_mig_state == IBV_MIG_MIGRATED;
}

bool fast_path_applies(const struct qp *qp)
{
	return qp->type == IBV_QPT_RC && !qp->cwnd && fast_path_still_applies(qp) &&
	       (qp->attr.qp_state == IBV_QPS_RTS ||
		(qp->attr.qp_state == IBV_QPS_RTR && qp->responder.has_seen_request));
}

static bool is_short(const struct qp *qp, uint32_t length)
{
	return length <= LONGEST_PAYLOAD && length <= qp->segment_size;
}

/* Find the first @length bytes of a buffer. Any error is left for the general path to report. */
static bool find_bytes(const struct domain *domain, const struct ibv_sge *sge, uint32_t length,
		       unsigned access, struct piece *piece)
{
	const struct region *region =
		length > sge->length ? NULL
				     : memory_find(domain, sge->lkey, sge->addr, length, access);

	if (region)
		*piece = region_piece(region, sge->addr, length);
	return region;
}

/* The same for the range that a peer's WRITE or READ names. */
static bool find_remote_bytes(const struct qp *qp, const struct packet *packet, unsigned access,
			      struct piece *piece)
{
	struct ibv_sge range = { packet->address, packet->dma_length, packet->rkey };

	return qp->attr.qp_access_flags & access &&
	       find_bytes(&qp->domain, &range, range.length, access, piece);
}

static bool store_payload(const struct packet *packet, struct piece target)
{
	return piece_access(target,
			    (struct access){ ACCESS_WRITE, packet_traits(packet) & PACKET_WRITE,
					     (uint8_t *)packet->payload });
}

static bool is_a_write(enum ibv_wr_opcode opcode)
{
	return opcode == IBV_WR_RDMA_WRITE || opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
}

/* Posting */

bool fast_path_post(struct qp *qp, const struct ibv_send_wr *wr)
{
	struct send_wqe *wqe = work_send_at(qp, qp->sq.tail);
	const struct ibv_sge *sge = wr->sg_list;
	bool is_write = is_a_write(wr->opcode);

	if (unlikely((wr->opcode != IBV_WR_SEND && wr->opcode != IBV_WR_SEND_WITH_IMM &&
		      !is_write) ||
		     wr->num_sge != 1 || !sge || sge->length > qp->segment_size ||
		     work_queue_count(&qp->sq) == qp->sq.depth))
		return false;
	if (!(wr->send_flags & IBV_SEND_INLINE))
		wqe->sges[0] = *sge;
	else if (likely(sge->length && sge->length <= qp->attr.cap.max_inline_data))
		memcpy(wqe->sges, (const void *)(uintptr_t)sge->addr, sge->length);
	else
		return false;
	wqe->wr_id = wr->wr_id;
	wqe->first_psn = qp->requester.posted_psn++;
	wqe->length = sge->length;
	wqe->sge_count = 1;
	wqe->opcode = wr->opcode;
	wqe->flags = wr->send_flags | (qp->signals_all ? IBV_SEND_SIGNALED : 0);
	wqe->immediate = wr->imm_data;
	if (is_write) {
		wqe->remote.address = wr->wr.rdma.remote_addr;
		wqe->remote.rkey = wr->wr.rdma.rkey;
	}
	qp->sq.tail++;
	return true;
}

bool fast_path_post_recv(struct qp *qp, const struct ibv_recv_wr *wr)
{
	struct work_queue *queue = &qp->own_rq.queue;
	struct recv_wqe *wqe;

	/* A QP that has an SRQ has no room here. */
	if (unlikely(qp->type != IBV_QPT_RC || qp->strict ||
		     (qp->attr.qp_state != IBV_QPS_RTR && qp->attr.qp_state != IBV_QPS_RTS) ||
		     wr->num_sge != 1 || !wr->sg_list || work_queue_count(queue) == queue->depth))
		return false;
	wqe = work_queue_at(queue, queue->tail++);
	wqe->wr_id = wr->wr_id;
	wqe->sge_count = 1;
	wqe->sges[0] = *wr->sg_list;
	return true;
}

/* Sending */

/* Callers give a constant @opcode, so that the compiler leaves out the headers of all others. */
static bool emit(struct qp *qp, struct fast_calls calls, uint8_t opcode, struct packet *packet,
		 const struct piece *payload)
{
	struct outgoing out;
	uint8_t *body;

	packet->opcode = opcode;
	packet->transport = TRANSPORT_RC;
	packet->mig_req = true;
	packet->pkey = qp->pkey;
	packet->marks = qp->path.marks;
	packet->dest_qpn = qp->attr.dest_qp_num;
	out = (struct outgoing){ &qp->path, packet, packet_size(packet) };
	if (unlikely(calls.reserve(&qp->endpoint, &out)))
		return false;
	body = packet_encode(packet, out.room.bytes);
	if (payload && packet->length &&
	    !piece_access(*payload, (struct access){ ACCESS_READ, opcode == OP_READ_ONLY, body }))
		return false;
	calls.commit(&qp->endpoint, &out);
	qp->sent_packets++;
	qp->sent_bytes += packet->length;
	return true;
}

bool fast_path_acknowledge_with(struct qp *qp, struct fast_calls calls)
{
	struct responder *resp = &qp->responder;
	struct packet ack = { .psn = resp->ack_psn, .syndrome = AETH_ACK, .msn = resp->msn };

	if (unlikely(responses_have_data_waiting(qp) || resp->syndrome != AETH_ACK ||
		     !emit(qp, calls, OP_ACK, &ack, NULL)))
		return false;
	resp->has_pending_ack = false;
	return true;
}

static bool emit_request(struct qp *qp, struct fast_calls calls, uint8_t opcode,
			 const struct send_wqe *wqe)
{
	bool is_read = opcode == OP_READ_REQUEST;
	struct piece payload = { NULL, (uintptr_t)wqe->sges, wqe->length };

	if (unlikely(!is_read && !(wqe->flags & IBV_SEND_INLINE) && wqe->length &&
		     !find_bytes(&qp->domain, wqe->sges, wqe->length, 0, &payload)))
		return false;
	return emit(qp, calls, opcode,
		    &(struct packet){ .psn = qp->requester.next_psn & PSN_MASK,
				      .ack_request = true,
				      .solicited = !is_read && wqe->flags & IBV_SEND_SOLICITED,
				      .immediate = wqe->immediate,
				      .address = wqe->remote.address,
				      .rkey = wqe->remote.rkey,
				      .dma_length = wqe->length,
				      .length = is_read ? 0 : wqe->length },
		    &payload);
}

static bool send_request(struct qp *qp, struct fast_calls calls, const struct send_wqe *wqe)
{
	struct requester *req = &qp->requester;

	if (unlikely(wqe->flags & IBV_SEND_FENCE || !is_short(qp, wqe->length) ||
		     req->is_in_rnr_wait || req->next_psn != req->highest_psn ||
		     req->next_psn - req->unacked_psn >= REQUESTER_MAX_PSNS_IN_FLIGHT))
		return false;
	if (likely(wqe->opcode == IBV_WR_SEND))
		return emit_request(qp, calls, OP_SEND_ONLY, wqe);
	if (wqe->opcode == IBV_WR_SEND_WITH_IMM)
		return emit_request(qp, calls, OP_SEND_ONLY_IMM, wqe);
	if (wqe->opcode == IBV_WR_RDMA_WRITE)
		return emit_request(qp, calls, OP_WRITE_ONLY, wqe);
	if (wqe->opcode == IBV_WR_RDMA_WRITE_WITH_IMM)
		return emit_request(qp, calls, OP_WRITE_ONLY_IMM, wqe);
	if (unlikely(wqe->opcode != IBV_WR_RDMA_READ || req->rd_atomics ||
		     !emit_request(qp, calls, OP_READ_REQUEST, wqe)))
		return false;
	req->rd_atomics++;
	return true;
}

/* The requester is left to start the timer, which an ACK does not stop. */
bool fast_path_transmit_with(struct qp *qp, struct fast_calls calls)
{
	struct requester *req = &qp->requester;

	if (unlikely(responses_have_data_waiting(qp) || (unlikely(qp->responder.has_pending_ack) &&
							 !fast_path_acknowledge_with(qp, calls))))
		return false;
	for (; req->cursor != qp->sq.tail; req->cursor++) {
		if (unlikely(!send_request(qp, calls, work_send_at(qp, req->cursor))))
			return false;
		req->highest_psn = ++req->next_psn;
	}
	return likely(timer_is_running(&req->timer)) || !work_queue_count(&qp->sq);
}

/* Receiving */

static bool is_next_request(const struct qp *qp, const struct packet *packet)
{
	const struct responder *resp = &qp->responder;

	return packet->psn == resp->expected_psn && !resp->operation && !resp->holds_recv &&
	       !resp->has_sent_nak && !responses_are_final(qp);
}

static void accept_request(struct responder *resp)
{
	resp->has_seen_request = true;
	resp->expected_psn = (resp->expected_psn + 1) & PSN_MASK;
	resp->msn++;
}

/* The same for a SEND or a WRITE, whose ACK is then pending. */
static void accept_message(struct responder *resp, const struct packet *packet)
{
	accept_request(resp);
	resp->has_pending_ack = true;
	resp->syndrome = AETH_ACK;
	resp->ack_psn = packet->psn;
}

static bool is_next_message(const struct qp *qp, const struct packet *packet)
{
	return is_next_request(qp, packet) && packet->ack_request && is_short(qp, packet->length);
}

static bool store_write(const struct qp *qp, const struct packet *packet)
{
	struct piece target;

	return packet->length && packet->length == packet->dma_length &&
	       find_remote_bytes(qp, packet, IBV_ACCESS_REMOTE_WRITE, &target) &&
	       store_payload(packet, target);
}

static bool store_send(const struct qp *qp, const struct packet *packet, const struct recv_wqe *wqe)
{
	struct piece target;

	return !packet->length ||
	       (likely(wqe->sge_count &&
		       find_bytes(&(struct domain){ qp->domain.regions, qp->rq->pd }, wqe->sges,
				  packet->length, IBV_ACCESS_LOCAL_WRITE, &target)) &&
		store_payload(packet, target));
}

static bool receive_write(struct qp *qp, const struct packet *packet)
{
	if (unlikely(!is_next_message(qp, packet) || !store_write(qp, packet)))
		return false;
	accept_message(&qp->responder, packet);
	return true;
}

/* A SEND, or a WRITE with immediate data. */
static bool receive_message(struct qp *qp, struct fast_calls calls, const struct packet *packet)
{
	struct work_queue *receives = &qp->rq->queue;
	const struct recv_wqe *wqe = work_queue_at(receives, receives->head);
	bool has_immediate = packet->opcode != OP_SEND_ONLY;
	bool is_write = packet->opcode == OP_WRITE_ONLY_IMM;

	if (unlikely(!is_next_message(qp, packet) || work_queue_count(receives) <= qp->rq->limit ||
		     !(is_write ? store_write(qp, packet) : store_send(qp, packet, wqe))))
		return false;
	receives->head++;
	accept_message(&qp->responder, packet);
	calls.complete_recv(
		qp,
		&(struct ibv_wc){ .wr_id = wqe->wr_id,
				  .opcode = is_write ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RECV,
				  .byte_len = packet->length,
				  .imm_data = has_immediate ? packet->immediate : 0,
				  .qp_num = qp->domain.qpn,
				  .src_qp = qp->attr.dest_qp_num,
				  .wc_flags = has_immediate ? IBV_WC_WITH_IMM : 0,
				  .slid = qp->peer_lid,
				  .sl = qp->peer_sl },
		packet->solicited);
	return true;
}

/* A QP's first READ is left to the responder, which prepares for a retransmitted one. */
static bool serve_read(struct qp *qp, struct fast_calls calls, const struct packet *packet)
{
	struct responder *resp = &qp->responder;
	struct packet response = { .psn = packet->psn,
				   .syndrome = AETH_ACK,
				   .msn = resp->msn + 1,
				   .length = packet->dma_length };
	struct piece source;

	if (unlikely(!is_next_request(qp, packet) || !is_short(qp, packet->dma_length) ||
		     !qp->attr.max_dest_rd_atomic || !resp->rd_atomics ||
		     responses_have_data_waiting(qp)))
		return false;
	if (unlikely(!find_remote_bytes(qp, packet, IBV_ACCESS_REMOTE_READ, &source) ||
		     !emit(qp, calls, OP_READ_ONLY, &response, &source)))
		return false;
	accept_request(resp);
	resp->has_pending_ack = false;
	return true;
}

/* Whether all that was posted has been sent, and nothing is being retransmitted. */
static bool is_only_waiting(const struct qp *qp)
{
	const struct requester *req = &qp->requester;

	return req->cursor == qp->sq.tail && !req->is_in_rnr_wait && !req->has_gone_back &&
	       !round_trip_has_backed_off(&req->trip);
}

static bool receive_read_response(struct qp *qp, const struct packet *packet)
{
	struct requester *req = &qp->requester;
	const struct send_wqe *wqe = work_send_at(qp, qp->sq.head);
	struct piece target;

	if (unlikely(!req->rd_atomics || !is_only_waiting(qp) || wqe->opcode != IBV_WR_RDMA_READ ||
		     packet->psn != (req->unacked_psn & PSN_MASK) ||
		     packet->length != wqe->length || !wqe->length || !is_short(qp, wqe->length)))
		return false;
	if (unlikely(!find_bytes(&qp->domain, wqe->sges, wqe->length, IBV_ACCESS_LOCAL_WRITE,
				 &target) ||
		     !store_payload(packet, target)))
		return false;
	req->unacked_psn++;
	req->rd_atomics--;
	req->has_progressed = true;
	work_complete_send(qp, IBV_WC_SUCCESS);
	return true;
}

/* The oldest request is a SEND or a WRITE. */
static void complete_oldest(struct qp *qp, struct fast_calls calls)
{
	const struct send_wqe *wqe = work_send_at(qp, qp->sq.head++);

	if (wqe->flags & IBV_SEND_SIGNALED)
		calls.complete_send(qp, &(struct ibv_wc){ .wr_id = wqe->wr_id,
							  .opcode = is_a_write(wqe->opcode)
									    ? IBV_WC_RDMA_WRITE
									    : IBV_WC_SEND,
							  .byte_len = wqe->length,
							  .qp_num = qp->domain.qpn });
}

/* With everything sent and no READ or atomic outstanding, an ACK only completes requests. */
static bool receive_ack(struct qp *qp, struct fast_calls calls, const struct packet *packet)
{
	struct requester *req = &qp->requester;
	uint64_t end_psn = req->unacked_psn + ((packet->psn - req->unacked_psn) & PSN_MASK) + 1;

	if (unlikely(packet->syndrome != AETH_ACK || end_psn > req->next_psn || req->rd_atomics ||
		     !is_only_waiting(qp)))
		return false;
	req->unacked_psn = end_psn;
	req->has_progressed = true;
	while (work_queue_count(&qp->sq) > 1 &&
	       work_send_at(qp, qp->sq.head + 1)->first_psn <= end_psn)
		complete_oldest(qp, calls);
	if (end_psn == req->posted_psn)
		complete_oldest(qp, calls);
	return true;
}

bool fast_path_receive_with(struct qp *qp, struct fast_calls calls, const struct packet *packet)
{
	if (unlikely(packet->transport != TRANSPORT_RC))
		return false;
	switch (packet->opcode) {
	case OP_ACK:
		return receive_ack(qp, calls, packet);
	case OP_SEND_ONLY:
	case OP_SEND_ONLY_IMM:
	case OP_WRITE_ONLY_IMM:
		return receive_message(qp, calls, packet);
	case OP_WRITE_ONLY:
		return receive_write(qp, packet);
	case OP_READ_REQUEST:
		return serve_read(qp, calls, packet);
	case OP_READ_ONLY:
		return receive_read_response(qp, packet);
	default:
		return false;
	}
}

/* With the QP's own calls */

static struct fast_calls calls_of(const struct qp *qp)
{
	const struct carrier *carrier = carrier_of(&qp->endpoint, &qp->path);

	return (struct fast_calls){ carrier->reserve, carrier->commit, qp->ops->complete_send,
				    qp->ops->complete_recv };
}

bool fast_path_transmit(struct qp *qp)
{
	return fast_path_applies(qp) && fast_path_transmit_with(qp, calls_of(qp));
}

bool fast_path_receive(struct qp *qp, const struct packet *packet)
{
	if (!fast_path_applies(qp) || !fast_path_receive_with(qp, calls_of(qp), packet))
		return false;
	if (qp->responder.has_pending_ack)
		qp->ops->wake(qp);
	return true;
}
