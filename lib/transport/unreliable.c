#include "transport/unreliable.h"

#include "transport/message.h"
#include "transport/work.h"

/* Returns false if the carrier is full. UC never retransmits, so highest_psn is the next PSN. */
static bool send_next(struct qp *qp, struct send_wqe *wqe)
{
	uint64_t psn = qp->requester.highest_psn;
	uint32_t offset = (psn - wqe->first_psn) * qp->segment_size;
	struct packet packet = { .dest_qpn = qp->attr.dest_qp_num, .psn = psn & PSN_MASK };
	struct span payload;
	int err;

	message_describe(qp, wqe, offset, &packet);
	err = message_map(qp, wqe, offset, packet.length, &payload)
		      ? same_reason(-EFAULT)
		      : work_emit(qp, &qp->path, &packet, &payload);
	if (err == -EAGAIN)
		return false;
	qp->requester.highest_psn++;
	if (err == -EFAULT)
		work_fail_send(qp, same_reason(IBV_WC_LOC_PROT_ERR));
	else if (offset + packet.length == wqe->length)
		work_complete_send(qp, IBV_WC_SUCCESS);
	return true;
}

void unreliable_transmit(struct qp *qp)
{
	while (work_may_run(qp, qp->sq.head)) {
		struct send_wqe *wqe = work_send_at(qp, qp->sq.head);

		if (work_is_local(wqe->opcode))
			work_run_local(qp);
		else if (!send_next(qp, wqe))
			return;
	}
}

/*
 * An incomplete message is dropped, and the next one reuses its receive. The QP enters the error
 * state only if a receive has failed.
 */
bool unreliable_receive(struct qp *qp, const struct packet *packet)
{
	unsigned traits = packet_traits(packet);
	uint8_t syndrome = AETH_NAK_SEQUENCE;

	if (traits & PACKET_FIRST || packet->psn != qp->responder.expected_psn)
		message_reset(qp);
	qp->responder.expected_psn = (packet->psn + 1) & PSN_MASK;
	if (message_expects(qp, traits))
		syndrome = message_execute(qp, packet, traits);
	if (syndrome != AETH_ACK)
		message_reset(qp);
	if (syndrome != AETH_ACK && syndrome != AETH_NAK_SEQUENCE && !qp->responder.has_failed_recv)
		explain("QP %#x drops a message", qp->domain.qpn);
	if (qp->responder.has_failed_recv)
		work_fail(qp, same_reason(IBV_WC_REM_OP_ERR));
	return syndrome == AETH_ACK || qp->responder.has_failed_recv;
}
