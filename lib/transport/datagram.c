#include "transport/datagram.h"

#include "transport/work.h"
#include "wire/grh.h"

/* A work request with this bit in its Q_Key asks for the QP's own. */
#define QKEY_FROM_QP UINT32_C(0x80000000)

/* RoCE has no service levels. Hardware puts the IP version there, and UCX relies on that. */
enum { SL_SAYS_IPV4 = 2 };

/* Returns work_emit()'s result. */
static int send_one(struct qp *qp, struct send_wqe *wqe)
{
	struct packet packet = {
		.opcode = wqe->opcode == IBV_WR_SEND_WITH_IMM ? OP_SEND_ONLY_IMM : OP_SEND_ONLY,
		.solicited = wqe->flags & IBV_SEND_SOLICITED,
		.dest_qpn = wqe->datagram.qpn,
		.psn = wqe->first_psn & PSN_MASK,
		.qkey = wqe->datagram.qkey & QKEY_FROM_QP ? qp->attr.qkey : wqe->datagram.qkey,
		.src_qpn = qp->domain.qpn,
		.immediate = wqe->immediate,
		.length = wqe->length,
	};
	struct span payload;

	if (work_map(qp, wqe, 0, wqe->length, &payload))
		return same_reason(-EFAULT);
	return work_emit(qp, &wqe->datagram.path, &packet, &payload);
}

void datagram_transmit(struct qp *qp)
{
	while (work_may_run(qp, qp->sq.head)) {
		struct send_wqe *wqe = work_send_at(qp, qp->sq.head);
		int err;

		if (wqe->length > qp->segment_size) {
			work_fail_send(
				qp, because(IBV_WC_LOC_LEN_ERR,
					    "the datagram has %u bytes, and the port's MTU is %u",
					    wqe->length, qp->segment_size));
			return;
		}
		err = send_one(qp, wqe);
		if (err == -EAGAIN)
			return;
		if (err == -EFAULT)
			work_fail_send(qp, same_reason(IBV_WC_LOC_PROT_ERR));
		else
			work_complete_send(qp, IBV_WC_SUCCESS);
	}
}

/* For a group, @from has the MGID already. */
static void describe_on_infiniband(const struct qp *qp, const struct packet *packet,
				   struct path from, struct ibv_wc *wc, uint8_t grh[GRH_SIZE])
{
	wc->slid = subnet_lid_at(&qp->subnet, &from.remote);
	wc->sl = packet->marks & MARK_SL;
	if (packet->marks & MARK_NO_GRH) {
		wc->wc_flags = 0;
		return;
	}
	from.remote = port_gid_at(&from.remote);
	if (packet->dest_qpn != QPN_MULTICAST)
		from.local = port_gid_at(&from.local);
	grh_encode_infiniband(&from, packet_size(packet), grh);
}

/* Say where a datagram has come from. @grh is written only if the completion has IBV_WC_GRH. */
static void describe(const struct qp *qp, const struct packet *packet, const struct path *from,
		     struct ibv_wc *wc, uint8_t grh[GRH_SIZE])
{
	*wc = (struct ibv_wc){ .byte_len = GRH_SIZE + packet->length,
			       .src_qp = packet->src_qpn,
			       .wc_flags = IBV_WC_GRH };
	if (qp->subnet.lid) {
		describe_on_infiniband(qp, packet, *from, wc, grh);
	} else if (packet->marks & MARK_ROCE_V1) {
		grh_encode_infiniband(from, packet_size(packet), grh);
	} else {
		wc->sl = gid_is_ipv4(&from->local) ? SL_SAYS_IPV4 : 0;
		grh_encode(from, packet_size(packet), grh);
	}
}

/* The room for a GRH is left as it is if @grh is NULL. */
static enum ibv_wc_status store(const struct qp *qp, const struct packet *packet,
				const uint8_t *grh)
{
	struct span header, payload;
	enum ibv_wc_status status = work_map_recv(qp, 0, GRH_SIZE, &header);

	if (!status)
		status = work_map_recv(qp, GRH_SIZE, packet->length, &payload);
	if (status == IBV_WC_LOC_LEN_ERR)
		return because(status, "%s, which includes %d for the GRH", reason_text(),
			       GRH_SIZE);
	if (status)
		return status;
	return (!grh || span_write(&header, grh)) && span_write(&payload, packet->payload)
		       ? IBV_WC_SUCCESS
		       : same_reason(IBV_WC_LOC_PROT_ERR);
}

bool datagram_receive(struct qp *qp, const struct packet *packet, const struct path *from)
{
	enum ibv_wc_status status;
	uint8_t grh[GRH_SIZE];
	struct ibv_wc wc;

	if (packet->qkey != qp->attr.qkey)
		return work_drop(qp, "the datagram from QP %#x has Q_Key %#x, and this QP has %#x",
				 packet->src_qpn, packet->qkey, qp->attr.qkey);
	if (!work_take_recv(qp))
		return work_drop(qp, "no receive is posted for the datagram from QP %#x",
				 packet->src_qpn);
	describe(qp, packet, from, &wc, grh);
	status = store(qp, packet, wc.wc_flags ? grh : NULL);
	if (status) {
		work_fail_recv(qp, status);
		/* Anyone can send a long datagram, so that must not stop the QP. */
		if (status != IBV_WC_LOC_LEN_ERR)
			work_fail(qp, status);
		return true;
	}
	work_complete_recv(qp, &wc, packet);
	return true;
}
