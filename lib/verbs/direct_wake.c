/*
 * A peer that reads the board sends a CQ's event before the completion exists. So a queue is shown
 * only while the next packet for it is certain to add a completion.
 */
#include "verbs/direct_wake.h"

#include "carrier/shm/wake.h"
#include "strict/chaos.h"
#include "transport/work.h"
#include "verbs/cq_lock.h"

/* CQs */

static bool find_place(struct soft_cq *cq)
{
	struct board *board = cq->shard->board;

	if (cq_is_shared(cq))
		return false;
	if (cq->on_board.shown)
		return true;
	if (!board || !board_add(board, &cq->on_board))
		return false;
	if (!cq->arming)
		board_show(&cq->on_board, BOARD_UNARMED);
	return true;
}

void direct_wake_arm(struct soft_cq *cq, const struct token_address *address)
{
	if (address->name)
		wake_open_board(cq->shard);
	if (cq->on_board.is_offered || !find_place(cq))
		return;
	if (address->name && cq->arming == CQ_ARMED)
		board_offer(cq->shard->board, &cq->on_board, address);
	else
		board_show(&cq->on_board, BOARD_RING);
}

/* QPs */

static void show_queue(struct soft_qp *qp, enum board_queue queue, struct ibv_cq *ibv, uint32_t psn)
{
	struct board *board = qp_shard(qp)->board;
	struct soft_cq *cq = ibv && ibv->channel ? soft_cq(ibv) : NULL;

	if (cq && (cq->shard != qp_shard(qp) || !find_place(cq)))
		board_hide_qp(board, qp->core.domain.qpn, queue);
	else
		board_show_qp(board, qp->core.domain.qpn, queue, psn, cq ? &cq->on_board : NULL);
}

/*
 * False for an SRQ, whose receives other QPs may take, and while the peer's PSNs are out of order.
 */
static bool takes_next_send(const struct qp *qp)
{
	const struct responder *resp = &qp->responder;

	return (qp->attr.qp_state == IBV_QPS_RTR || qp->attr.qp_state == IBV_QPS_RTS) &&
	       resp->has_seen_request && !resp->has_sent_nak &&
	       (resp->holds_recv || work_queue_count(&qp->own_rq.queue));
}

/* Only a signalled request adds a completion, once its last PSN is answered. */
static void show_sends(struct soft_qp *qp)
{
	const struct qp *core = &qp->core;
	uint32_t *index = &qp->next_signalled;
	uint64_t end_psn = core->requester.posted_psn;

	if (*index - core->sq.head > work_queue_count(&core->sq))
		*index = core->sq.head;
	while (*index != core->sq.tail && !(work_send_at(core, *index)->flags & IBV_SEND_SIGNALED))
		++*index;
	if (core->sq.tail - *index > 1)
		end_psn = work_send_at(core, *index + 1)->first_psn;
	show_queue(qp, BOARD_SENDS, *index == core->sq.tail ? NULL : qp->first.ibv.send_cq,
		   end_psn - 1);
}

/*
 * The loop had to receive for this CQ, so the thread that was woken is not polling. Show the CQ as
 * unarmed on the board.
 */
static void notice_absence(struct ibv_cq *ibv, const struct shard *shard)
{
	struct soft_cq *cq = soft_cq(ibv);

	if (cq->shard == shard && cq->on_board.shown && !cq_is_shared(cq) && !cq->arming)
		board_show(&cq->on_board, BOARD_UNARMED);
}

/* A request that is waiting to be sent needs the loop as soon as an answer comes. */
NOINLINE void direct_wake_show_qp(struct soft_qp *qp, bool is_about_to_send)
{
	struct board *board = qp_shard(qp)->board;
	const struct qp *core = &qp->core;

	if (core->type != IBV_QPT_RC || core->path.peer == PEER_OTHER_HOST ||
	    (core->strict && chaos_is_on()))
		return;
	/* With injected faults the peer may send duplicates, which complete nothing. */
	if (takes_next_send(core) && !boards_are_off)
		show_queue(qp, BOARD_RECEIVES, qp->first.ibv.recv_cq, 0);
	else
		board_hide_qp(board, core->domain.qpn, BOARD_RECEIVES);
	if (core->attr.qp_state == IBV_QPS_RTS &&
	    (is_about_to_send || core->requester.cursor == core->sq.tail))
		show_sends(qp);
	else
		board_hide_qp(board, core->domain.qpn, BOARD_SENDS);
	if (qp_shard(qp)->polling.is_loop_receiving)
		notice_absence(qp->first.ibv.recv_cq, qp_shard(qp));
}

static void renew_offer(struct ibv_cq *ibv, struct shard *shard)
{
	if (ibv && soft_cq(ibv)->shard == shard)
		board_renew_offer(shard->board, &soft_cq(ibv)->on_board);
}

/* A peer that was stopped just after it had read the board must not act on what it saw. */
void direct_wake_hide_qp(struct soft_qp *qp)
{
	struct board *board = qp_shard(qp)->board;

	if (!board)
		return;
	board_hide_qp(board, qp->core.domain.qpn, BOARD_RECEIVES);
	board_hide_qp(board, qp->core.domain.qpn, BOARD_SENDS);
	renew_offer(qp->first.ibv.recv_cq, qp_shard(qp));
	renew_offer(qp->first.ibv.send_cq, qp_shard(qp));
}
