/*
 * The transport's fast path, compiled together with the link's carrier and with the CQs, so that a
 * short message makes no indirect call. Whatever these leave undone takes the ordinary way, through
 * verbs/qp_traffic.c. All calls hold the lock of the QP's shard.
 */
#pragma once

#include "verbs/objects.h"

/*
 * Open the short cut if the fast path applies and the QP has sent a packet by a link, or else close
 * it. Call this after each change of state, and after the ordinary way has sent.
 */
void short_cut_review(struct soft_qp *qp);

/* Returns true if @wr has been posted. The rest of its list is ignored. */
bool short_cut_post(struct soft_qp *qp, const struct ibv_send_wr *wr);

/* Returns true if there is nothing more to send. */
bool short_cut_transmit(struct soft_qp *qp);

/* For endpoint.receive_usual. */
bool short_cut_receive(struct endpoint *endpoint, const struct link *link, const uint8_t *bytes,
		       uint32_t size);

/*
 * These two are in verbs/qp_traffic.c. The first has the QP transmit before the lock is released.
 */
void qp_wake(struct qp *core);
void qp_add_completion(struct qp *core, struct ibv_cq *cq, const struct ibv_wc *wc, bool solicited);
