/* Each step returns the syndrome of its outcome. */
#include "transport/responder.h"

#include "transport/message.h"
#include "transport/responses.h"
#include "transport/work.h"

static bool allows(const struct qp *qp, unsigned access)
{
	return qp->attr.qp_access_flags & access;
}

static uint8_t check_read(const struct qp *qp, const struct packet *packet)
{
	if (!allows(qp, IBV_ACCESS_REMOTE_READ) || !qp->attr.max_dest_rd_atomic ||
	    packet->dma_length > MAX_MESSAGE)
		return AETH_NAK_INVALID_REQUEST;
	return message_is_granted(qp, packet, IBV_ACCESS_REMOTE_READ) ? AETH_ACK : AETH_NAK_ACCESS;
}

static uint8_t execute_atomic(struct qp *qp, const struct packet *packet, uint64_t *original)
{
	const struct region *region = memory_find(&qp->domain, packet->rkey, packet->address,
						  sizeof(uint64_t), IBV_ACCESS_REMOTE_ATOMIC);
	uint64_t *word = region ? (uint64_t *)region_place(region, packet->address) : NULL;

	if (!allows(qp, IBV_ACCESS_REMOTE_ATOMIC) || !qp->attr.max_dest_rd_atomic ||
	    (packet->address | (uintptr_t)word) % sizeof(*word))
		return AETH_NAK_INVALID_REQUEST;
	if (!word || (region->pager && !region->pager->is_writable(word)))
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
	resp->msn += !!(traits & PACKET_LAST);
}

static uint8_t serve_message_part(struct qp *qp, const struct packet *packet, unsigned traits)
{
	uint8_t syndrome = message_execute(qp, packet, traits);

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
		return AETH_KIND_RNR | qp->attr.min_rnr_timer;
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

/* An XRC request names the queue that receives it, and may use the memory of that queue's PD. */
static bool choose_srq(struct qp *qp, const struct packet *packet)
{
	struct recv_queue *rq;

	if (qp->type != IBV_QPT_XRC_RECV)
		return true;
	rq = qp->ops->find_srq(qp, packet->srqn);
	if (rq) {
		qp->rq = rq;
		qp->domain.pd = rq->pd;
	}
	return rq != NULL;
}

static uint8_t serve(struct qp *qp, const struct packet *packet, unsigned traits)
{
	struct responder *resp = &qp->responder;

	if (traits & PACKET_XRCETH && !resp->operation)
		resp->srqn = packet->srqn;
	if (!message_expects(qp, traits) ||
	    (traits & PACKET_XRCETH && packet->srqn != resp->srqn) || !choose_srq(qp, packet))
		return AETH_NAK_INVALID_REQUEST;
	return (traits & PACKET_PAYLOAD ? serve_message_part : serve_fetch)(qp, packet, traits);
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
	if (!choose_srq(qp, packet) || check_read(qp, packet) != AETH_ACK ||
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
	unsigned traits = packet_traits(packet);
	uint8_t syndrome;

	if (responses_are_final(qp) || (ahead > 0 && resp->has_sent_nak))
		return false;
	if (ahead < 0)
		return serve_duplicate(qp, packet, traits);
	syndrome = ahead > 0 ? AETH_NAK_SEQUENCE : serve(qp, packet, traits);
	if (syndrome != AETH_ACK) {
		resp->has_sent_nak = true;
		responses_owe_ack(qp, syndrome, resp->expected_psn);
	}
	return ahead == 0;
}
