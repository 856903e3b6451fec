#include "transport/fast_path.h"

#include "transport/requester.h"
#include "transport/responses.h"
#include "transport/work.h"

/* Longer ones gain nothing here, and are copied with more care. */
enum { LONGEST_PAYLOAD = 1024 };

static bool is_usual(const struct qp *qp)
{
	return qp->type == IBV_QPT_RC && !qp->cwnd && !qp->strict &&
	       qp->attr.path_mig_state == IBV_MIG_MIGRATED &&
	       (qp->attr.qp_state == IBV_QPS_RTS ||
		(qp->attr.qp_state == IBV_QPS_RTR && qp->responder.has_seen_request));
}

static bool is_short(const struct qp *qp, uint32_t length)
{
	return length <= MIN(qp->segment_size, LONGEST_PAYLOAD);
}

/* Find the first @length bytes of a buffer. False if the key or the region needs more thought. */
static bool find_bytes(const struct domain *domain, const struct ibv_sge *sge, uint32_t length,
		       unsigned access, struct piece *piece)
{
	const struct region *region = memory_at_index(domain, sge->lkey);

	if (!region || region->key != sge->lkey || region->window_type ||
	    (region->pin && load_relaxed(&region->pin->needs_lock)) ||
	    (region->access & access) != access || length > sge->length ||
	    !region_holds(region, sge->addr, length))
		return false;
	*piece = region_piece(region, sge->addr, length);
	return true;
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
			    (struct access){ ACCESS_WRITE, .bytes = (uint8_t *)packet->payload });
}

/* Sending */

/* Callers give a constant @opcode, so that the compiler leaves out the headers of all others. */
static bool emit(struct qp *qp, uint8_t opcode, struct packet *packet, const struct piece *payload)
{
	const struct carrier *carrier = carrier_of(&qp->endpoint, &qp->path);
	struct outgoing out;
	uint8_t *body;

	packet->opcode = opcode;
	packet->transport = TRANSPORT_RC;
	packet->mig_req = true;
	packet->pkey = qp->pkey;
	packet->marks = qp->path.marks;
	packet->dest_qpn = qp->attr.dest_qp_num;
	out = (struct outgoing){ &qp->path, packet, packet_size(packet) };
	if (carrier->reserve(&qp->endpoint, &out))
		return false;
	/* Say it again, or the compiler has to allow for the carrier's having changed them. */
	packet->opcode = opcode;
	packet->transport = TRANSPORT_RC;
	body = packet_encode(packet, out.room.bytes);
	if (payload && packet->length &&
	    !piece_access(*payload, (struct access){ ACCESS_READ, .bytes = body }))
		return false;
	carrier->commit(&qp->endpoint, &out);
	qp->sent_packets++;
	qp->sent_bytes += packet->length;
	return true;
}

static bool send_ack(struct qp *qp)
{
	struct responder *resp = &qp->responder;
	struct packet ack = { .psn = resp->ack_psn, .syndrome = AETH_ACK, .msn = resp->msn };

	if (resp->syndrome != AETH_ACK || !emit(qp, OP_ACK, &ack, NULL))
		return false;
	resp->has_pending_ack = false;
	return true;
}

static bool emit_request(struct qp *qp, const struct send_wqe *wqe, const struct piece *payload)
{
	struct packet packet = { .psn = qp->requester.next_psn & PSN_MASK,
				 .ack_request = true,
				 .solicited = wqe->flags & IBV_SEND_SOLICITED,
				 .immediate = wqe->immediate,
				 .address = wqe->remote.address,
				 .rkey = wqe->remote.rkey,
				 .dma_length = wqe->length,
				 .length = wqe->length };

	switch (wqe->opcode) {
	case IBV_WR_SEND:
		return emit(qp, OP_SEND_ONLY, &packet, payload);
	case IBV_WR_SEND_WITH_IMM:
		return emit(qp, OP_SEND_ONLY_IMM, &packet, payload);
	case IBV_WR_RDMA_WRITE_WITH_IMM:
		return emit(qp, OP_WRITE_ONLY_IMM, &packet, payload);
	case IBV_WR_RDMA_READ:
		packet.solicited = false;
		packet.length = 0;
		return !qp->requester.rd_atomics && emit(qp, OP_READ_REQUEST, &packet, NULL);
	default:
		return false;
	}
}

static bool send_request(struct qp *qp, const struct send_wqe *wqe)
{
	struct requester *req = &qp->requester;
	bool is_read = wqe->opcode == IBV_WR_RDMA_READ;
	struct piece payload = { NULL, (uintptr_t)wqe->sges, wqe->length };

	if (wqe->flags & IBV_SEND_FENCE || !is_short(qp, wqe->length) || req->is_in_rnr_wait ||
	    req->next_psn != req->highest_psn ||
	    req->next_psn - req->unacked_psn >= REQUESTER_MAX_PSNS_IN_FLIGHT)
		return false;
	if (wqe->length && !is_read && !(wqe->flags & IBV_SEND_INLINE) &&
	    !find_bytes(&qp->domain, wqe->sges, wqe->length, 0, &payload))
		return false;
	if (!emit_request(qp, wqe, &payload))
		return false;
	req->highest_psn = ++req->next_psn;
	req->rd_atomics += is_read;
	req->cursor++;
	return true;
}

/* The requester is left to start the timer, which an ACK does not stop. */
bool fast_path_transmit(struct qp *qp)
{
	struct requester *req = &qp->requester;

	if (!is_usual(qp) || responses_have_data_waiting(qp) ||
	    (qp->responder.has_pending_ack && !send_ack(qp)))
		return false;
	while (req->cursor != qp->sq.tail)
		if (!send_request(qp, work_send_at(qp, req->cursor)))
			return false;
	return timer_is_running(&req->timer) || !work_queue_count(&qp->sq);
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

/* Where the payload of a SEND or a WRITE goes. */
static bool find_target(const struct qp *qp, const struct packet *packet,
			const struct recv_wqe *wqe, struct piece *target)
{
	if (packet->opcode == OP_WRITE_ONLY_IMM)
		return packet->length == packet->dma_length &&
		       find_remote_bytes(qp, packet, IBV_ACCESS_REMOTE_WRITE, target);
	return wqe->sge_count &&
	       find_bytes(&(struct domain){ qp->domain.regions, qp->rq->pd }, wqe->sges,
			  packet->length, IBV_ACCESS_LOCAL_WRITE, target);
}

static bool receive_message(struct qp *qp, const struct packet *packet)
{
	struct work_queue *receives = &qp->rq->queue;
	const struct recv_wqe *wqe = work_queue_at(receives, receives->head);
	bool has_immediate = packet->opcode != OP_SEND_ONLY;
	bool is_write = packet->opcode == OP_WRITE_ONLY_IMM;
	struct piece target;

	if (!is_next_request(qp, packet) || !packet->ack_request || !is_short(qp, packet->length) ||
	    work_queue_count(receives) <= qp->rq->limit || (is_write && !packet->length))
		return false;
	if (packet->length &&
	    !(find_target(qp, packet, wqe, &target) && store_payload(packet, target)))
		return false;
	receives->head++;
	accept_request(&qp->responder);
	qp->ops->complete_recv(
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
	responses_queue_ack(qp, AETH_ACK, packet->psn);
	return true;
}

/* A QP's first READ is left to the responder, which prepares for a retransmitted one. */
static bool serve_read(struct qp *qp, const struct packet *packet)
{
	struct responder *resp = &qp->responder;
	struct packet response = { .psn = packet->psn,
				   .syndrome = AETH_ACK,
				   .msn = resp->msn + 1,
				   .length = packet->dma_length };
	struct piece source;

	if (!is_next_request(qp, packet) || !is_short(qp, packet->dma_length) ||
	    !qp->attr.max_dest_rd_atomic || !resp->rd_atomics || responses_have_data_waiting(qp))
		return false;
	if (!find_remote_bytes(qp, packet, IBV_ACCESS_REMOTE_READ, &source) ||
	    !emit(qp, OP_READ_ONLY, &response, &source))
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

	if (!req->rd_atomics || !is_only_waiting(qp) || wqe->opcode != IBV_WR_RDMA_READ ||
	    packet->psn != (req->unacked_psn & PSN_MASK) || packet->length != wqe->length ||
	    !wqe->length || !is_short(qp, wqe->length))
		return false;
	if (!find_bytes(&qp->domain, wqe->sges, wqe->length, IBV_ACCESS_LOCAL_WRITE, &target) ||
	    !store_payload(packet, target))
		return false;
	req->unacked_psn++;
	req->rd_atomics--;
	req->has_progressed = true;
	work_complete_send(qp, IBV_WC_SUCCESS);
	return true;
}

/* With everything sent and no READ or atomic outstanding, an ACK only completes requests. */
static bool receive_ack(struct qp *qp, const struct packet *packet)
{
	struct requester *req = &qp->requester;
	uint64_t end_psn = req->unacked_psn + ((packet->psn - req->unacked_psn) & PSN_MASK) + 1;

	if (packet->syndrome != AETH_ACK || end_psn > req->next_psn || req->rd_atomics ||
	    !is_only_waiting(qp))
		return false;
	req->unacked_psn = end_psn;
	req->has_progressed = true;
	while (work_queue_count(&qp->sq) > 1 &&
	       work_send_at(qp, qp->sq.head + 1)->first_psn <= end_psn)
		work_complete_send(qp, IBV_WC_SUCCESS);
	if (end_psn == req->posted_psn)
		work_complete_send(qp, IBV_WC_SUCCESS);
	return true;
}

bool fast_path_receive(struct qp *qp, const struct packet *packet)
{
	if (packet->transport != TRANSPORT_RC || !is_usual(qp))
		return false;
	switch (packet->opcode) {
	case OP_ACK:
		return receive_ack(qp, packet);
	case OP_SEND_ONLY:
	case OP_SEND_ONLY_IMM:
	case OP_WRITE_ONLY_IMM:
		return receive_message(qp, packet);
	case OP_READ_REQUEST:
		return serve_read(qp, packet);
	case OP_READ_ONLY:
		return receive_read_response(qp, packet);
	default:
		return false;
	}
}
