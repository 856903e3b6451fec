/* Which PSNs a work request of RC or XRC uses, and which of its bytes each PSN covers. */
#pragma once

#include "transport/work.h"

/* The most that is sent in one burst. The kernel takes about this much in one datagram. */
enum { BURST_BYTES = 64 << 10, BURST_PACKETS = 64 };

static inline uint32_t request_longest_burst(const struct qp *qp)
{
	return qp->segment_size <= BURST_BYTES / BURST_PACKETS ? BURST_PACKETS
							       : BURST_BYTES / qp->segment_size;
}

/* The cwnd cannot pace a READ's responses, so a long READ is requested one burst at a time. */
static inline bool request_is_split_read(const struct qp *qp, const struct send_wqe *wqe)
{
	return qp->cwnd && wqe->opcode == IBV_WR_RDMA_READ &&
	       wqe->length > MIN(BURST_PACKETS * qp->segment_size, BURST_BYTES);
}

/*
 * The PSN of a request's first byte. A READ that is split into parts first uses one PSN to read its
 * last byte, which it discards. If the range is bad, it then fails before any data is stored.
 */
static inline uint64_t request_data_psn(const struct qp *qp, const struct send_wqe *wqe)
{
	return wqe->first_psn + request_is_split_read(qp, wqe);
}

static inline uint64_t request_end_psn(const struct qp *qp, const struct send_wqe *wqe)
{
	return request_data_psn(qp, wqe) +
	       (work_is_local(wqe->opcode) ? 0 : work_packet_count(qp, wqe->length));
}

static inline uint32_t request_offset_of(const struct qp *qp, const struct send_wqe *wqe,
					 uint64_t psn)
{
	return psn < request_data_psn(qp, wqe)
		       ? 0
		       : (psn - request_data_psn(qp, wqe)) * qp->segment_size;
}

/*
 * The PSN after the request packet that covers @psn. The parts of a READ have fixed boundaries, so
 * a retransmitted request ends where the original did.
 */
static inline uint64_t request_part_end_psn(const struct qp *qp, const struct send_wqe *wqe,
					    uint64_t psn)
{
	uint64_t start = request_data_psn(qp, wqe);

	if (!request_is_split_read(qp, wqe))
		return request_end_psn(qp, wqe);
	return MIN(start + roundup(psn + 1 - start, request_longest_burst(qp)),
		   request_end_psn(qp, wqe));
}

/* How many bytes that request packet asks for, from @psn on. */
static inline uint32_t request_asked_for(const struct qp *qp, const struct send_wqe *wqe,
					 uint64_t psn)
{
	return MIN(request_offset_of(qp, wqe, request_part_end_psn(qp, wqe, psn)), wqe->length) -
	       request_offset_of(qp, wqe, psn);
}
