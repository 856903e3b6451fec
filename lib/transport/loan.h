/*
 * Lending a payload, so that the peer copies it straight from our memory.
 *
 * A lent packet stands for a run of ordinary ones, and uses their PSNs. If the receiver cannot copy
 * the payload, the packet counts as lost. Requests are sent again in ordinary packets.
 */
#pragma once

#include "transport/qp.h"

/* A lent packet has the rest of its message, or else this many segments. */
enum { LOAN_SEGMENTS = 16 };

/* The payload of a lent packet that has arrived. The carrier provides it. */
struct loan {
	/* Copy it to @span, the end last. If this returns false, a part may have been copied. */
	bool (*fetch)(const struct loan *loan, const struct span *span);
};

/* The largest payload that @packet may have. */
static inline uint32_t loan_limit(const struct qp *qp, const struct packet *packet)
{
	return qp->segment_size * (packet->loan ? LOAN_SEGMENTS : 1);
}

/*
 * The payload length for the packet at @offset of a buffer that has @left bytes from there on. It
 * is more than a segment if the packet is to be lent.
 */
uint32_t loan_choose_length(struct qp *qp, const struct domain *domain, const struct ibv_sge *sges,
			    unsigned sge_count, uint32_t offset, uint32_t left, unsigned access);

/* Store a packet's payload. Returns -EFAULT if a page is missing, and -EAGAIN if it is lost. */
static inline int loan_store(const struct packet *packet, const struct span *span)
{
	if (!packet->loan)
		return span_write(span, packet->payload) ? 0 : same_reason(-EFAULT);
	return packet->loan->fetch(packet->loan, span)
		       ? 0
		       : because(-EAGAIN, "its payload cannot be copied from the sender");
}
