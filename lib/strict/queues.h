/*
 * The checks of --strict on send queues and CQs: holding sends back, and freeing their slots only
 * as completions are polled. Calls hold the lock of the QP's shard.
 */
#pragma once

#include "transport/qp.h"

/* Give a new QP its qp->strict, if --strict is on. The caller frees it. This needs no lock. */
int strict_add_sends(struct qp *qp);

/* In place of qp_stage_send() and qp_post_staged(), for a QP with qp->strict. */
int strict_stage_send(struct qp *qp, uint32_t staged, const struct ibv_send_wr *wr,
		      const struct path *to);
void strict_post_staged(struct qp *qp, uint32_t count);

/* Send what is held back, before the QP is modified or destroyed. */
void strict_send_now(struct qp *qp);

/* The QP has been reset, and its send queue is empty. */
void strict_forget_sends(struct qp *qp);

/* A poll has given @count entries. @shard_set has a bit for each of the CQ's shards, all locked. */
void strict_note_poll(unsigned shard_set, int count, const void *entries, size_t entry_size);

void strict_report_overflow(const struct ibv_cq *cq, const struct ibv_wc *lost);
