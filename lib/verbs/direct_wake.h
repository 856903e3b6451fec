/* Keeping a shard's board (carrier/shm/board.h) up to date with its CQs and QPs. */
#pragma once

#include "verbs/objects.h"

/* These hold the lock of the QP's shard. Call the first after anything has happened to the QP. */
void direct_wake_show_qp(struct soft_qp *qp, bool is_about_to_send);
void direct_wake_hide_qp(struct soft_qp *qp);

static inline void direct_wake_update(struct soft_qp *qp, bool is_about_to_send)
{
	if (unlikely(qp_shard(qp)->board))
		direct_wake_show_qp(qp, is_about_to_send);
}

/* The rest hold the lock of the CQ's own shard. */

/* The CQ has just been armed. Peers can reach its channel at @address, unless the name is 0. */
void direct_wake_arm(struct soft_cq *cq, const struct token_address *address);

/* Whether a peer may have written a packet for this CQ without waking our loop. */
static inline bool direct_wake_is_in_use(const struct soft_cq *cq)
{
	return cq->on_board.shown;
}
