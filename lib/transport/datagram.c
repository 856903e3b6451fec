#include "transport/datagram.h"

#include "transport/work.h"
#include "wire/grh.h"

/* A work request with this bit in its Q_Key asks for the QP's own. */
#define QKEY_FROM_QP UINT32_C(0x80000000)

/* Returns false if the carrier is full. A message above the MTU vanishes, as on Linux. */
static bool send_one(struct qp *qp, const struct send_wqe *wqe, const struct span *payload)
{
	struct packet packet = {
		.opcode = wqe->opcode == IBV_WR_SEND_WITH_IMM ? OP_UD_SEND_IMM : OP_UD_SEND,
		.solicited = wqe->flags & IBV_SEND_SOLICITED,
		.dest_qpn = wqe->datagram.qpn,
		.psn = wqe->first_psn & PSN_MASK,
		.qkey = wqe->datagram.qkey & QKEY_FROM_QP ? qp->attr.qkey : wqe->datagram.qkey,
		.src_qpn = qp->qpn,
		.immediate = wqe->immediate,
		.length = wqe->length,
	};

	return wqe->length > qp->segment_size ||
	       work_emit(qp, &wqe->datagram.path, &packet, payload) != -EAGAIN;
}

void datagram_transmit(struct qp *qp)
{
	while (work_queue_count(&qp->sq)) {
		struct send_wqe *wqe = work_send_at(qp, qp->sq.head);
		struct span payload;
		enum ibv_wc_status status = work_map(qp, wqe, 0, wqe->length, &payload);

		if (status)
			work_fail_send(qp, status);
		else if (send_one(qp, wqe, &payload))
			work_complete_send(qp, IBV_WC_SUCCESS);
		else
			return;
	}
}

bool datagram_receive(struct qp *qp, const struct packet *packet, const struct path *from)
{
	struct span header, payload;
	enum ibv_wc_status status;
	uint8_t grh[GRH_SIZE];

	if (packet->qkey != qp->attr.qkey || !work_take_recv(qp))
		return false;
	status = work_map_recv(qp, 0, GRH_SIZE, &header);
	if (!status)
		status = work_map_recv(qp, GRH_SIZE, packet->length, &payload);
	if (status) {
		work_complete_recv(qp, &(struct ibv_wc){ .status = status }, NULL);
		/* Anyone can send a long datagram, so that must not stop the QP. */
		if (status != IBV_WC_LOC_LEN_ERR)
			work_fail(qp, status);
		return true;
	}
	grh_encode(from, packet_size(packet), grh);
	span_write(&header, grh);
	span_write(&payload, packet->payload);
	work_complete_recv(qp,
			   &(struct ibv_wc){ .byte_len = GRH_SIZE + packet->length,
					     .src_qp = packet->src_qpn,
					     .wc_flags = IBV_WC_GRH },
			   packet);
	return true;
}
