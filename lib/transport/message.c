#include "transport/message.h"

#include <assert.h>

#include "base/names.h"
#include "transport/work.h"

static uint8_t last_opcode(enum ibv_wr_opcode opcode, bool is_only)
{
	if (opcode == IBV_WR_SEND_WITH_INV)
		return is_only ? OP_SEND_ONLY_INVALIDATE : OP_SEND_LAST_INVALIDATE;
	if (opcode == IBV_WR_SEND_WITH_IMM || opcode == IBV_WR_RDMA_WRITE_WITH_IMM)
		return is_only ? OP_SEND_ONLY_IMM : OP_SEND_LAST_IMM;
	return is_only ? OP_SEND_ONLY : OP_SEND_LAST;
}

void message_describe(const struct qp *qp, const struct send_wqe *wqe, uint32_t offset,
		      struct packet *packet)
{
	bool is_last = wqe->length - offset <= qp->segment_size;

	assert(offset <= wqe->length && !work_is_rd_atomic(wqe->opcode));
	if (is_last)
		packet->opcode = last_opcode(wqe->opcode, offset == 0);
	else
		packet->opcode = offset ? OP_SEND_MIDDLE : OP_SEND_FIRST;
	if (wqe->opcode == IBV_WR_RDMA_WRITE || wqe->opcode == IBV_WR_RDMA_WRITE_WITH_IMM)
		packet->opcode += OP_WRITE_FIRST - OP_SEND_FIRST;
	packet->length = is_last ? wqe->length - offset : qp->segment_size;
	packet->immediate = wqe->immediate;
	packet->address = wqe->remote.address;
	packet->rkey = wqe->remote.rkey;
	packet->dma_length = wqe->length;
	packet->solicited =
		is_last && wqe->flags & IBV_SEND_SOLICITED && wqe->opcode != IBV_WR_RDMA_WRITE;
}

enum ibv_wc_status message_map(const struct qp *qp, struct send_wqe *wqe, uint32_t offset,
			       uint32_t length, struct span *span)
{
	enum ibv_wc_status status = IBV_WC_SUCCESS;

	if (offset == 0 && length != wqe->length)
		status = work_map(qp, wqe, 0, wqe->length, span);
	return status ? status : work_map(qp, wqe, offset, length, span);
}

bool message_is_enabled(const struct qp *qp, unsigned access)
{
	return qp->attr.qp_access_flags & access ||
	       because(false, "the QP's qp_access_flags are %#x, without %s",
		       qp->attr.qp_access_flags, access_name(access));
}

bool message_is_granted(const struct qp *qp, const struct packet *packet, unsigned access)
{
	return !packet->dma_length ||
	       memory_find(&qp->domain, packet->rkey, packet->address, packet->dma_length, access);
}

static void complete(struct qp *qp, const struct packet *last)
{
	work_complete_recv(qp,
			   &(struct ibv_wc){ .byte_len = qp->responder.received,
					     .src_qp = qp->attr.dest_qp_num,
					     .slid = qp->peer_lid,
					     .sl = qp->peer_sl },
			   last);
}

static uint8_t execute_send(struct qp *qp, const struct packet *packet, unsigned traits)
{
	struct responder *resp = &qp->responder;
	struct region *window = NULL;
	enum ibv_wc_status status;
	struct span span;

	if (packet->length > MAX_MESSAGE - resp->received)
		return because(AETH_NAK_INVALID_REQUEST, "the SEND is longer than %d bytes",
			       MAX_MESSAGE);
	if (!work_take_recv(qp))
		return because(AETH_KIND_RNR | qp->attr.min_rnr_timer, "no receive is posted");
	if (traits & PACKET_IETH) {
		window = mw_find_bound(&qp->domain, packet->invalidate_rkey);
		if (!window) {
			work_fail_recv(qp, same_reason(IBV_WC_MW_BIND_ERR));
			return same_reason(AETH_NAK_ACCESS);
		}
	}
	status = work_map_recv(qp, resp->received, packet->length, &span);
	if (!status && !span_write(&span, packet->payload))
		status = same_reason(IBV_WC_LOC_PROT_ERR);
	if (status) {
		work_fail_recv(qp, status);
		/* A message that is too long is the requester's fault. A bad lkey is ours. */
		return status == IBV_WC_LOC_LEN_ERR ? same_reason(AETH_NAK_INVALID_REQUEST)
						    : same_reason(AETH_NAK_OPERATION);
	}
	resp->received += packet->length;
	if (window)
		mw_unbind(window);
	if (traits & PACKET_LAST)
		complete(qp, packet);
	return AETH_ACK;
}

static uint8_t execute_write(struct qp *qp, const struct packet *packet, unsigned traits)
{
	struct responder *resp = &qp->responder;
	struct span span;
	uint32_t left;

	if (traits & PACKET_FIRST) {
		if (!message_is_enabled(qp, IBV_ACCESS_REMOTE_WRITE))
			return same_reason(AETH_NAK_INVALID_REQUEST);
		if (packet->dma_length > MAX_MESSAGE)
			return because(AETH_NAK_INVALID_REQUEST,
				       "the WRITE has %u bytes, above the limit of %d",
				       packet->dma_length, MAX_MESSAGE);
		if (!message_is_granted(qp, packet, IBV_ACCESS_REMOTE_WRITE))
			return same_reason(AETH_NAK_ACCESS);
		resp->write_target =
			(struct ibv_sge){ packet->address, packet->dma_length, packet->rkey };
	}
	left = resp->write_target.length - resp->received;
	if (traits & PACKET_LAST ? packet->length != left : packet->length >= left)
		return because(AETH_NAK_INVALID_REQUEST,
			       "a packet has %u bytes, and the WRITE has %u left", packet->length,
			       left);
	if (memory_map(&qp->domain, &resp->write_target, 1, resp->received, packet->length,
		       IBV_ACCESS_REMOTE_WRITE, &span))
		return same_reason(AETH_NAK_ACCESS);
	if (traits & PACKET_IMMEDIATE && !work_take_recv(qp))
		return because(AETH_KIND_RNR | qp->attr.min_rnr_timer, "no receive is posted");
	if (!span_write(&span, packet->payload))
		return same_reason(AETH_NAK_ACCESS);
	resp->received += packet->length;
	if (traits & PACKET_IMMEDIATE)
		complete(qp, packet);
	return AETH_ACK;
}

uint8_t message_execute(struct qp *qp, const struct packet *packet, unsigned traits)
{
	uint8_t syndrome;

	assert(message_expects(qp, traits));
	if (traits & PACKET_LAST ? packet->length > qp->segment_size
				 : packet->length != qp->segment_size)
		return because(AETH_NAK_INVALID_REQUEST,
			       "a packet has %u bytes, and this QP's path MTU is %u",
			       packet->length, qp->segment_size);
	syndrome = traits & PACKET_SEND ? execute_send(qp, packet, traits)
					: execute_write(qp, packet, traits);
	if (syndrome != AETH_ACK)
		return syndrome;
	qp->responder.operation = traits & (PACKET_SEND | PACKET_WRITE);
	if (traits & PACKET_LAST)
		message_reset(qp);
	return AETH_ACK;
}
