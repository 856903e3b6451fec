/* SENDs and WRITEs on RC, UC and XRC: segmenting a message, and executing its packets. */
#pragma once

#include "transport/qp.h"

/* Fill in the opcode, length and extended headers of the packet at @offset of a request. */
void message_describe(const struct qp *qp, const struct send_wqe *wqe, uint32_t offset,
		      struct packet *packet);

/* Map the payload of the packet at @offset. For the first packet, check the whole message. */
enum ibv_wc_status message_map(const struct qp *qp, struct send_wqe *wqe, uint32_t offset,
			       uint32_t length, struct span *span);

/* Whether the opcode sequence is valid: a packet continues the current message or starts one. */
static inline bool message_expects(const struct qp *qp, unsigned traits)
{
	return qp->responder.operation ==
	       (traits & PACKET_FIRST ? 0 : traits & (PACKET_SEND | PACKET_WRITE));
}

/* Whether the QP's own qp_access_flags allow @access. Records the reason if not. */
bool message_is_enabled(const struct qp *qp, unsigned access);

/* Whether the key in a RETH allows @access. The key of a zero-length request is not checked. */
bool message_is_granted(const struct qp *qp, const struct packet *packet, unsigned access);

/*
 * Execute a packet that message_expects() has passed, and return the AETH syndrome to answer with.
 * If that is not AETH_ACK, the packet has written no memory, unless its copy stopped at a missing
 * page.
 */
uint8_t message_execute(struct qp *qp, const struct packet *packet, unsigned traits);

static inline void message_reset(struct qp *qp)
{
	qp->responder.operation = qp->responder.received = 0;
}
