#include "transport/fast_path.h"

#include "transport/requester.h"
#include "transport/responses.h"
#include "transport/work.h"

/* Longer ones gain nothing here, and are copied with more care. */
enum { LONGEST_SEND = 1024 };

static bool is_usual(const struct qp *qp)
{
	return qp->type == IBV_QPT_RC && !qp->cwnd && qp->attr.path_mig_state == IBV_MIG_MIGRATED &&
	       (qp->attr.qp_state == IBV_QPS_RTS ||
		(qp->attr.qp_state == IBV_QPS_RTR && qp->responder.has_seen_request));
}

/* Where the first @length bytes of a buffer are, or NULL unless they can simply be copied. */
static uint8_t *find_bytes(const struct domain *domain, const struct ibv_sge *sge, uint32_t length,
			   unsigned access)
{
	const struct region *region = memory_at_index(domain, sge->lkey);

	if (!region || region->key != sge->lkey || region->window_type || region->pager ||
	    (region->access & access) != access || length > sge->length ||
	    !region_holds(region, sge->addr, length))
		return NULL;
	return (uint8_t *)region_place(region, sge->addr);
}

/* Sending */

/* Callers give a constant @opcode, so that the compiler leaves out the headers of all others. */
static bool emit(struct qp *qp, uint8_t opcode, struct packet *packet, const void *payload)
{
	uint8_t *out;

	packet->opcode = opcode;
	packet->transport = TRANSPORT_RC;
	packet->mig_req = true;
	packet->dest_qpn = qp->attr.dest_qp_num;
	out = qp->ops->reserve_fast(qp, packet_size(packet));
	if (!out)
		return false;
	out = packet_encode(packet, out);
	if (packet->length)
		memcpy(out, payload, packet->length);
	qp->ops->commit_fast(qp, packet->psn, opcode == OP_ACK);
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

static bool send_message(struct qp *qp, const struct send_wqe *wqe)
{
	struct requester *req = &qp->requester;
	const void *payload = wqe->sges;
	struct packet packet = { .psn = req->next_psn & PSN_MASK,
				 .ack_request = true,
				 .solicited = wqe->flags & IBV_SEND_SOLICITED,
				 .immediate = wqe->immediate,
				 .length = wqe->length };

	if ((wqe->opcode != IBV_WR_SEND && wqe->opcode != IBV_WR_SEND_WITH_IMM) ||
	    wqe->flags & IBV_SEND_FENCE || wqe->length > MIN(qp->segment_size, LONGEST_SEND) ||
	    req->is_in_rnr_wait || req->next_psn != req->highest_psn ||
	    req->next_psn - req->unacked_psn >= REQUESTER_MAX_PSNS_IN_FLIGHT)
		return false;
	if (wqe->length && !(wqe->flags & IBV_SEND_INLINE))
		payload = find_bytes(&qp->domain, wqe->sges, wqe->length, 0);
	if (!payload ||
	    !(wqe->opcode == IBV_WR_SEND ? emit(qp, OP_SEND_ONLY, &packet, payload)
					 : emit(qp, OP_SEND_ONLY_IMM, &packet, payload)))
		return false;
	qp->sent_bytes += wqe->length;
	req->highest_psn = ++req->next_psn;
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
		if (!send_message(qp, work_send_at(qp, req->cursor)))
			return false;
	return timer_is_running(&req->timer) || !work_queue_count(&qp->sq);
}

/* Receiving */

static bool receive_message(struct qp *qp, const struct packet *packet)
{
	struct responder *resp = &qp->responder;
	struct work_queue *receives = &qp->rq->queue;
	const struct recv_wqe *wqe = work_queue_at(receives, receives->head);
	bool has_immediate = packet->opcode == OP_SEND_ONLY_IMM;
	uint8_t *place;

	if (packet->psn != resp->expected_psn || !packet->ack_request || resp->operation ||
	    resp->holds_recv || resp->has_sent_nak || responses_are_final(qp) ||
	    packet->length > MIN(qp->segment_size, LONGEST_SEND) ||
	    work_queue_count(receives) <= qp->rq->limit)
		return false;
	if (packet->length) {
		place = wqe->sge_count
				? find_bytes(&(struct domain){ qp->domain.regions, qp->rq->pd },
					     wqe->sges, packet->length, IBV_ACCESS_LOCAL_WRITE)
				: NULL;
		if (!place)
			return false;
		memory_write_end_last(place, packet->payload, packet->length);
	}
	receives->head++;
	resp->has_seen_request = true;
	resp->expected_psn = (packet->psn + 1) & PSN_MASK;
	resp->msn++;
	qp->ops->complete_recv(qp,
			       &(struct ibv_wc){ .wr_id = wqe->wr_id,
						 .opcode = IBV_WC_RECV,
						 .byte_len = packet->length,
						 .imm_data = has_immediate ? packet->immediate : 0,
						 .qp_num = qp->domain.qpn,
						 .src_qp = qp->attr.dest_qp_num,
						 .wc_flags = has_immediate ? IBV_WC_WITH_IMM : 0 },
			       packet->solicited);
	responses_queue_ack(qp, AETH_ACK, packet->psn);
	return true;
}

/* With everything sent and no READ or atomic outstanding, an ACK only completes requests. */
static bool receive_ack(struct qp *qp, const struct packet *packet)
{
	struct requester *req = &qp->requester;
	uint64_t end_psn = req->unacked_psn + ((packet->psn - req->unacked_psn) & PSN_MASK) + 1;

	if (packet->syndrome != AETH_ACK || end_psn > req->next_psn || req->cursor != qp->sq.tail ||
	    req->rd_atomics || req->is_in_rnr_wait || req->has_gone_back ||
	    round_trip_has_backed_off(&req->trip))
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
	if (packet->opcode == OP_ACK)
		return receive_ack(qp, packet);
	return (packet->opcode == OP_SEND_ONLY || packet->opcode == OP_SEND_ONLY_IMM) &&
	       receive_message(qp, packet);
}
