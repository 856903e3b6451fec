/* Each step returns the syndrome of its outcome. One that is not AETH_ACK has changed no memory. */
#include "transport/responder.h"

#include "transport/responses.h"
#include "transport/work.h"

static uint8_t receiver_not_ready(const struct qp *qp)
{
	return AETH_KIND_RNR | qp->attr.min_rnr_timer;
}

static bool allows(const struct qp *qp, unsigned access)
{
	return qp->attr.qp_access_flags & access;
}

/* An empty operation names no memory, and its key and address may be anything. */
static bool grants(const struct qp *qp, const struct packet *packet, unsigned access)
{
	return !packet->dma_length ||
	       memory_find(&qp->domain, packet->rkey, packet->address, packet->dma_length, access);
}

static void complete_message(struct qp *qp, const struct packet *last)
{
	work_complete_recv(qp,
			   &(struct ibv_wc){ .byte_len = qp->responder.received,
					     .src_qp = qp->attr.dest_qp_num },
			   last);
}

static uint8_t execute_send(struct qp *qp, const struct packet *packet, unsigned traits)
{
	struct responder *resp = &qp->responder;
	enum ibv_wc_status status;
	struct span span;

	if (packet->length > MAX_MESSAGE - resp->received)
		return AETH_NAK_INVALID_REQUEST;
	if (traits & PACKET_FIRST && !work_take_recv(qp))
		return receiver_not_ready(qp);
	status = work_map_recv(qp, resp->received, packet->length, &span);
	if (status) {
		work_complete_recv(qp, &(struct ibv_wc){ .status = status }, NULL);
		return AETH_NAK_OPERATION;
	}
	span_write(&span, packet->payload);
	resp->received += packet->length;
	if (traits & PACKET_LAST)
		complete_message(qp, packet);
	return AETH_ACK;
}

static uint8_t execute_write(struct qp *qp, const struct packet *packet, unsigned traits)
{
	struct responder *resp = &qp->responder;
	struct span span;
	uint32_t left;

	if (traits & PACKET_FIRST) {
		if (!allows(qp, IBV_ACCESS_REMOTE_WRITE) || packet->dma_length > MAX_MESSAGE)
			return AETH_NAK_INVALID_REQUEST;
		if (!grants(qp, packet, IBV_ACCESS_REMOTE_WRITE))
			return AETH_NAK_ACCESS;
		resp->write_target =
			(struct ibv_sge){ packet->address, packet->dma_length, packet->rkey };
	}
	left = resp->write_target.length - resp->received;
	if (traits & PACKET_LAST ? packet->length != left : packet->length >= left)
		return AETH_NAK_INVALID_REQUEST;
	if (memory_map(&qp->domain, &resp->write_target, 1, resp->received, packet->length,
		       IBV_ACCESS_REMOTE_WRITE, &span))
		return AETH_NAK_ACCESS;
	if (traits & PACKET_IMMEDIATE && !work_take_recv(qp))
		return receiver_not_ready(qp);
	span_write(&span, packet->payload);
	resp->received += packet->length;
	if (traits & PACKET_IMMEDIATE)
		complete_message(qp, packet);
	return AETH_ACK;
}

static uint8_t check_read(const struct qp *qp, const struct packet *packet)
{
	if (!allows(qp, IBV_ACCESS_REMOTE_READ) || !qp->attr.max_dest_rd_atomic ||
	    packet->dma_length > MAX_MESSAGE)
		return AETH_NAK_INVALID_REQUEST;
	return grants(qp, packet, IBV_ACCESS_REMOTE_READ) ? AETH_ACK : AETH_NAK_ACCESS;
}

static uint8_t execute_atomic(struct qp *qp, const struct packet *packet, uint64_t *original)
{
	uint64_t *word = memory_find(&qp->domain, packet->rkey, packet->address, sizeof(*word),
				     IBV_ACCESS_REMOTE_ATOMIC);

	if (!allows(qp, IBV_ACCESS_REMOTE_ATOMIC) || !qp->attr.max_dest_rd_atomic ||
	    (packet->address | (uintptr_t)word) % sizeof(*word))
		return AETH_NAK_INVALID_REQUEST;
	if (!word)
		return AETH_NAK_ACCESS;
	*original = packet->compare;
	if (packet->opcode == OP_FETCH_ADD)
		*original = __atomic_fetch_add(word, packet->swap_add, __ATOMIC_SEQ_CST);
	else
		__atomic_compare_exchange_n(word, original, packet->swap_add, false,
					    __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
	return AETH_ACK;
}

static void accept_packet(struct qp *qp, unsigned traits, uint32_t psn_count)
{
	struct responder *resp = &qp->responder;

	resp->expected_psn = (resp->expected_psn + psn_count) & PSN_MASK;
	resp->has_sent_nak = false;
	resp->operation = traits & (PACKET_SEND | PACKET_WRITE);
	if (traits & PACKET_LAST) {
		resp->operation = resp->received = 0;
		resp->msn++;
	}
}

static uint8_t serve_message_part(struct qp *qp, const struct packet *packet, unsigned traits)
{
	uint8_t syndrome;

	if (traits & PACKET_LAST ? packet->length > qp->segment_size
				 : packet->length != qp->segment_size)
		return AETH_NAK_INVALID_REQUEST;
	syndrome = (traits & PACKET_SEND ? execute_send : execute_write)(qp, packet, traits);
	if (syndrome != AETH_ACK)
		return syndrome;
	accept_packet(qp, traits, 1);
	/* If a NAK is still owed, this packet has just made it untrue. */
	if (packet->ack_request || qp->responder.owes_ack)
		responses_owe_ack(qp, AETH_ACK, packet->psn);
	return AETH_ACK;
}

static uint8_t serve_fetch(struct qp *qp, const struct packet *packet, unsigned traits)
{
	bool is_read = traits & PACKET_READ;
	uint64_t original = 0;
	uint8_t syndrome;

	if (!responses_prepare(qp))
		return receiver_not_ready(qp);
	if (responses_are_full(qp))
		return AETH_NAK_INVALID_REQUEST;
	syndrome = is_read ? check_read(qp, packet) : execute_atomic(qp, packet, &original);
	if (syndrome != AETH_ACK)
		return syndrome;
	accept_packet(qp, traits, is_read ? work_packet_count(qp, packet->dma_length) : 1);
	/* The response acknowledges all before it. */
	qp->responder.owes_ack = false;
	if (is_read)
		responses_owe_read(qp, packet);
	else
		responses_owe_atomic(qp, packet->psn, original);
	return AETH_ACK;
}

static uint8_t serve(struct qp *qp, const struct packet *packet, unsigned traits)
{
	unsigned operation = traits & (PACKET_SEND | PACKET_WRITE);

	if (qp->responder.operation != (traits & PACKET_FIRST ? 0 : operation))
		return AETH_NAK_INVALID_REQUEST;
	return operation ? serve_message_part(qp, packet, traits) : serve_fetch(qp, packet, traits);
}

/* Our response was lost, or is late. A READ is done again; nothing else is. */
static bool serve_duplicate(struct qp *qp, const struct packet *packet, unsigned traits)
{
	struct responder *resp = &qp->responder;

	if (traits & PACKET_PAYLOAD) {
		if (!resp->owes_ack)
			responses_owe_ack(qp, AETH_ACK, resp->expected_psn - 1);
		return true;
	}
	if (!resp->fetches)
		return false;
	if (traits & PACKET_ATOMIC_ETH)
		return responses_repeat_atomic(qp, packet->psn);
	if (check_read(qp, packet) != AETH_ACK ||
	    psn_distance(packet->psn + work_packet_count(qp, packet->dma_length),
			 resp->expected_psn) > 0)
		return false;
	responses_owe_read(qp, packet);
	return true;
}

bool responder_receive(struct qp *qp, const struct packet *packet)
{
	struct responder *resp = &qp->responder;
	int32_t ahead = psn_distance(packet->psn, resp->expected_psn);
	unsigned traits = packet_traits(packet->opcode);
	uint8_t syndrome;

	if (responses_are_final(qp) || (ahead > 0 && resp->has_sent_nak))
		return false;
	if (ahead < 0)
		return serve_duplicate(qp, packet, traits);
	if (qp->attr.qp_state == IBV_QPS_RTR && !resp->has_heard)
		qp->ops->raise(qp, IBV_EVENT_COMM_EST);
	resp->has_heard = true;

	syndrome = ahead > 0 ? AETH_NAK_SEQUENCE : serve(qp, packet, traits);
	if (syndrome != AETH_ACK) {
		resp->has_sent_nak = true;
		responses_owe_ack(qp, syndrome, resp->expected_psn);
	}
	return ahead == 0;
}
