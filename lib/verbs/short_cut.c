#include "verbs/short_cut.h"

#include "base/hint.h"
#include "carrier/shm/shm.h"
#include "transport/fast_path.h"
#include "verbs/calls.h"
#include "verbs/direct_wake.h"

static const struct ibv_qp *ibv_of(const struct qp *qp)
{
	return &container_of(qp, struct soft_qp, core)->first.ibv;
}

static void complete_send(struct qp *qp, const struct ibv_wc *wc)
{
	qp_add_completion(qp, ibv_of(qp)->send_cq, wc, false);
}

static void complete_recv(struct qp *qp, const struct ibv_wc *wc, bool solicited)
{
	qp_add_completion(qp, ibv_of(qp)->recv_cq, wc, solicited);
}

#define CALLS                                                                                      \
	((struct fast_calls){ shm_reserve_in_known_link, shm_commit, complete_send, complete_recv })

/* Whether it is safe to use CALLS on the link. Memory windows would need a further lock. */
static bool is_open(const struct qp *qp)
{
	return likely(qp->endpoint.known.short_cut_state && shm_knows_link(&qp->endpoint) &&
		      fast_path_still_applies(qp) && !shm_is_tapped() && !window_count);
}

NOINLINE void short_cut_review(struct soft_qp *qp)
{
	struct qp *core = &qp->core;
	bool may_open = fast_path_applies(core) && !qp->has_lost_completion &&
			core->path.peer != PEER_OTHER_HOST &&
			shm_known_link(&core->endpoint, core->attr.dest_qp_num);

	core->endpoint.known.short_cut_state = may_open ? core->attr.qp_state : 0;
}

/* Sending */

static bool transmit(struct soft_qp *qp)
{
	direct_wake_update(qp, true);
	return fast_path_transmit_with(&qp->core, CALLS);
}

HOT bool short_cut_transmit(struct soft_qp *qp)
{
	return is_open(&qp->core) && transmit(qp);
}

bool short_cut_post(struct soft_qp *qp, const struct ibv_send_wr *wr)
{
	if (unlikely(qp->core.endpoint.known.short_cut_state != IBV_QPS_RTS ||
		     !is_open(&qp->core) || !fast_path_post(&qp->core, wr)))
		return false;
	if (unlikely(!transmit(qp)))
		qp_wake(&qp->core);
	return true;
}

/* Receiving */

/* While more records wait, the ACK is left to the QP's task, so that it covers those too. */
static void acknowledge(struct soft_qp *qp, const struct link *link)
{
	bool has_more = ring_has_records(&link->in);

	if (has_more)
		ring_read_ahead(&link->in);
	if (has_more ||
	    unlikely(qp->has_lost_completion || !fast_path_acknowledge_with(&qp->core, CALLS)))
		qp_wake(&qp->core);
}

static bool receive_as(struct soft_qp *qp, uint8_t opcode, const struct link *link,
		       const uint8_t *bytes, uint32_t size)
{
	struct qp *core = &qp->core;
	struct packet packet;

	if (unlikely(!is_open(core) || link != core->endpoint.known.link ||
		     !packet_decode_as(&packet, opcode, bytes, size) ||
		     (packet.marks ^ core->path.marks) & MARK_ROCE_V1 ||
		     packet.pkey != (core->pkey | PKEY_FULL_MEMBER) ||
		     !fast_path_receive_with(core, CALLS, &packet)))
		return false;
	qp_shard(qp)->polling.one_sided_packets += packet_is_one_sided(&packet);
	qp->received_packets++;
	qp->received_bytes += packet.length;
	direct_wake_update(qp, false);
	if (!(packet_traits(&packet) & PACKET_RESPONSE))
		acknowledge(qp, link);
	return true;
}

/* Each call of receive_as() is compiled for its one opcode. */

HOT NOINLINE static bool receive_ack(struct soft_qp *qp, const struct link *link,
				     const uint8_t *bytes, uint32_t size)
{
	return receive_as(qp, OP_ACK, link, bytes, size);
}

HOT NOINLINE static bool receive_send(struct soft_qp *qp, const struct link *link,
				      const uint8_t *bytes, uint32_t size)
{
	return receive_as(qp, OP_SEND_ONLY, link, bytes, size);
}

HOT NOINLINE static bool receive_other(struct soft_qp *qp, const struct link *link,
				       const uint8_t *bytes, uint32_t size, uint8_t opcode)
{
	if (opcode == OP_SEND_ONLY_IMM)
		return receive_as(qp, OP_SEND_ONLY_IMM, link, bytes, size);
	if (opcode == OP_WRITE_ONLY)
		return receive_as(qp, OP_WRITE_ONLY, link, bytes, size);
	if (opcode == OP_WRITE_ONLY_IMM)
		return receive_as(qp, OP_WRITE_ONLY_IMM, link, bytes, size);
	return opcode == OP_READ_ONLY && receive_as(qp, OP_READ_ONLY, link, bytes, size);
}

bool short_cut_receive(struct endpoint *endpoint, const struct link *link, const uint8_t *bytes,
		       uint32_t size)
{
	struct soft_qp *qp = container_of(endpoint, struct soft_qp, core.endpoint);
	uint8_t opcode = *(const volatile uint8_t *)bytes;

	if (opcode == OP_SEND_ONLY)
		return receive_send(qp, link, bytes, size);
	return opcode == OP_ACK ? receive_ack(qp, link, bytes, size)
				: receive_other(qp, link, bytes, size, opcode);
}
