/* SENDs and WRITEs on a connected QP, reliable or not: cutting one up, and taking in its parts. */
#pragma once

#include "transport/qp.h"

/* Fill in what the packet at @offset of a request says of the message. */
void message_describe(const struct qp *qp, const struct send_wqe *wqe, uint32_t offset,
		      struct packet *packet);

/* Check the memory of that packet, and before the first leaves, that of all the others. */
enum ibv_wc_status message_map(const struct qp *qp, struct send_wqe *wqe, uint32_t offset,
			       uint32_t length, struct span *span);

/* Whether a request may come now: it goes on with the message under way, or there is none. */
static inline bool message_expects(const struct qp *qp, unsigned traits)
{
	return qp->responder.operation ==
	       (traits & PACKET_FIRST ? 0 : traits & (PACKET_SEND | PACKET_WRITE));
}

/* Whether the key in a RETH allows @access. An empty operation's key may be anything. */
bool message_is_granted(const struct qp *qp, const struct packet *packet, unsigned access);

/*
 * Take in a part that is expected, and return the syndrome of the outcome. One that is not AETH_ACK
 * has changed no memory, unless it found a page missing.
 */
uint8_t message_execute(struct qp *qp, const struct packet *packet, unsigned traits);

static inline void message_forget(struct qp *qp)
{
	qp->responder.operation = qp->responder.received = 0;
}
