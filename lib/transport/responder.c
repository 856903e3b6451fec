/* The functions that check or execute a request return the AETH syndrome to answer it with. */
#include "transport/responder.h"

#include <inttypes.h>

#include "transport/message.h"
#include "transport/responses.h"
#include "transport/work.h"

static bool has_resources(const struct qp *qp)
{
	return qp->attr.max_dest_rd_atomic ||
	       because(false, "the QP's max_dest_rd_atomic (responder_resources) is 0");
}

static uint8_t check_read(const struct qp *qp, const struct packet *packet)
{
	if (!has_resources(qp) || !message_is_enabled(qp, IBV_ACCESS_REMOTE_READ))
		return same_reason(AETH_NAK_INVALID_REQUEST);
	if (packet->dma_length > MAX_MESSAGE)
		return because(AETH_NAK_INVALID_REQUEST,
			       "the READ has %u bytes, above the limit of %d", packet->dma_length,
			       MAX_MESSAGE);
	return message_is_granted(qp, packet, IBV_ACCESS_REMOTE_READ)
		       ? AETH_ACK
		       : same_reason(AETH_NAK_ACCESS);
}

/* Find the aligned 8 bytes that an atomic request names, which must allow @access. */
static uint8_t find_word(const struct qp *qp, const struct packet *packet, unsigned access,
			 struct piece *word)
{
	const struct region *region =
		memory_find(&qp->domain, packet->rkey, packet->address, sizeof(uint64_t), access);

	*word = region ? region_piece(region, packet->address, sizeof(uint64_t))
		       : (struct piece){ 0 };
	if (!has_resources(qp) || !message_is_enabled(qp, access))
		return same_reason(AETH_NAK_INVALID_REQUEST);
	if ((packet->address | word->start) % sizeof(uint64_t))
		return because(AETH_NAK_INVALID_REQUEST,
			       "the atomic's target at %#" PRIx64 " is not aligned to 8 bytes",
			       packet->address);
	return region ? AETH_ACK : same_reason(AETH_NAK_ACCESS);
}

static uint8_t access_word(struct piece word, struct access access)
{
	access.is_remote = true;
	return piece_access(word, access) ? AETH_ACK : same_reason(AETH_NAK_ACCESS);
}

static uint8_t execute_atomic_write(struct qp *qp, const struct packet *packet)
{
	struct piece word;
	uint8_t syndrome;

	if (packet->length != sizeof(uint64_t) || packet->dma_length != sizeof(uint64_t))
		return because(AETH_NAK_INVALID_REQUEST, "the ATOMIC_WRITE does not have 8 bytes");
	syndrome = find_word(qp, packet, IBV_ACCESS_REMOTE_WRITE, &word);
	if (syndrome != AETH_ACK)
		return syndrome;
	/* A write stores an aligned word at its end in one step. */
	return access_word(word,
			   (struct access){ ACCESS_WRITE, .bytes = (uint8_t *)packet->payload });
}

/* No region has ACCESS_FLUSH_PERSISTENT, so a flush that is granted asks only for visibility. */
static uint8_t execute_flush(const struct qp *qp, const struct packet *packet)
{
	const struct region *region = memory_at_index(&qp->domain, packet->rkey);
	unsigned access = (packet->placement & FLUSH_GLOBAL ? ACCESS_FLUSH_GLOBAL : 0) |
			  (packet->placement & FLUSH_PERSISTENT ? ACCESS_FLUSH_PERSISTENT : 0);
	bool is_range = packet->selectivity == FLUSH_RANGE;

	if (!has_resources(qp))
		return same_reason(AETH_NAK_INVALID_REQUEST);
	if (!packet->placement || packet->placement > (FLUSH_GLOBAL | FLUSH_PERSISTENT) ||
	    packet->selectivity > FLUSH_MR)
		return because(AETH_NAK_INVALID_REQUEST,
			       "the FLUSH has placement %u and selectivity %u", packet->placement,
			       packet->selectivity);
	if (!memory_find(&qp->domain, packet->rkey,
			 is_range || !region ? packet->address : region->iova,
			 is_range ? packet->dma_length : 0, access))
		return same_reason(AETH_NAK_ACCESS);
	/*
	 * Earlier WRITEs were CPU stores. This pairs with the acquire of whoever then reads them.
	 */
	atomic_thread_fence(memory_order_seq_cst);
	return AETH_ACK;
}

static uint8_t execute_atomic(struct qp *qp, const struct packet *packet, uint64_t *original)
{
	struct piece word;
	uint8_t syndrome = find_word(qp, packet, IBV_ACCESS_REMOTE_ATOMIC, &word);

	if (syndrome != AETH_ACK)
		return syndrome;
	return access_word(word, (struct access){ .kind = packet->opcode == OP_FETCH_ADD
								  ? ACCESS_FETCH_ADD
								  : ACCESS_COMPARE_SWAP,
						  .bytes = (uint8_t *)original,
						  .swap_add = packet->swap_add,
						  .compare = packet->compare });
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
	/* A pending NAK is out of date now, so replace it with an ACK. */
	if (packet->ack_request || qp->responder.has_pending_ack)
		responses_queue_ack(qp, AETH_ACK, packet->psn);
	return AETH_ACK;
}

static uint8_t serve_rd_atomic(struct qp *qp, const struct packet *packet, unsigned traits)
{
	bool is_read = traits & PACKET_READ;
	uint64_t original = 0;
	uint8_t syndrome;

	if (!responses_prepare(qp))
		return AETH_KIND_RNR | qp->attr.min_rnr_timer;
	if (responses_are_full(qp))
		return because(AETH_NAK_INVALID_REQUEST,
			       "more than %d READs and atomics are outstanding", MAX_FETCHES);
	if (is_read)
		syndrome = check_read(qp, packet);
	else if (traits & PACKET_ATOMIC_ETH)
		syndrome = execute_atomic(qp, packet, &original);
	else if (traits & PACKET_FETH)
		syndrome = execute_flush(qp, packet);
	else
		syndrome = execute_atomic_write(qp, packet);
	if (syndrome != AETH_ACK)
		return syndrome;
	accept_packet(qp, traits, is_read ? work_packet_count(qp, packet->dma_length) : 1);
	/* The response implicitly acknowledges all earlier PSNs. */
	qp->responder.has_pending_ack = false;
	if (is_read)
		responses_queue_read(qp, packet);
	else if (traits & PACKET_ATOMIC_ETH)
		responses_queue_atomic(qp, packet->psn, original);
	else
		responses_queue_empty_read(qp, packet->psn);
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
	if (!message_expects(qp, traits) || (traits & PACKET_XRCETH && packet->srqn != resp->srqn))
		return because(AETH_NAK_INVALID_REQUEST,
			       "a packet with opcode %#x does not follow from the one before",
			       packet->opcode);
	if (!choose_srq(qp, packet))
		return because(AETH_NAK_INVALID_REQUEST,
			       "the XRC domain has no SRQ with number %#x", packet->srqn);
	return traits & (PACKET_SEND | PACKET_WRITE) ? serve_message_part(qp, packet, traits)
						     : serve_rd_atomic(qp, packet, traits);
}

/* A duplicate means that our response was lost or is late. Only a READ is executed again. */
static bool serve_duplicate(struct qp *qp, const struct packet *packet, unsigned traits)
{
	struct responder *resp = &qp->responder;

	if (traits & (PACKET_SEND | PACKET_WRITE)) {
		if (!resp->has_pending_ack)
			responses_queue_ack(qp, AETH_ACK, resp->expected_psn - 1);
		return true;
	}
	if (!resp->rd_atomics)
		return false;
	if (traits & PACKET_ATOMIC_ETH)
		return responses_repeat_atomic(qp, packet->psn);
	if (!(traits & PACKET_READ)) {
		responses_queue_empty_read(qp, packet->psn);
		return true;
	}
	if (!choose_srq(qp, packet) || check_read(qp, packet) != AETH_ACK ||
	    psn_distance(packet->psn + work_packet_count(qp, packet->dma_length),
			 resp->expected_psn) > 0)
		return false;
	responses_queue_read(qp, packet);
	return true;
}

/* A fatal error in a request that uses a receive is reported in that receive's completion. */
COLD static void fail_receive(struct qp *qp, unsigned traits, uint8_t syndrome)
{
	if (qp->responder.has_failed_recv)
		return;
	if (syndrome == AETH_NAK_ACCESS && traits & PACKET_IMMEDIATE && work_take_recv(qp))
		work_fail_recv(qp, same_reason(IBV_WC_LOC_ACCESS_ERR));
	else if (syndrome == AETH_NAK_INVALID_REQUEST && qp->responder.holds_recv)
		work_fail_recv(qp, same_reason(IBV_WC_REM_INV_REQ_ERR));
}

bool responder_receive(struct qp *qp, const struct packet *packet)
{
	struct responder *resp = &qp->responder;
	int32_t ahead = psn_distance(packet->psn, resp->expected_psn);
	unsigned traits = packet_traits(packet);
	uint8_t syndrome;

	/* This request may change the memory that an earlier READ has yet to send. */
	if (!(traits & PACKET_READ) && responses_have_data_waiting(qp))
		responses_finish(qp);
	if (responses_are_final(qp) || (ahead > 0 && resp->has_sent_nak))
		return false;
	if (ahead < 0)
		return serve_duplicate(qp, packet, traits);
	syndrome = ahead > 0 ? AETH_NAK_SEQUENCE : serve(qp, packet, traits);
	if (syndrome != AETH_ACK) {
		fail_receive(qp, traits, syndrome);
		resp->has_sent_nak = true;
		responses_queue_ack(qp, syndrome, resp->expected_psn);
	}
	return ahead == 0;
}
