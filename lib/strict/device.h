/* The device's part of --strict, --limit and --summary. */
#pragma once

#include "verbs/objects.h"

/* strict_limits.c */

/* Read the variables. This comes first of all, and takes no lock. */
void strict_prepare(struct driver *driver);

/* Lower what ibv_query_device() reports to the driver's limits. */
void strict_describe(const struct driver *driver, struct ibv_device_attr *attr);

/* How many entries a queue gets that is asked to hold @wanted, which is within @limit. */
uint32_t strict_depth(uint32_t wanted, uint32_t limit);

/* strict_send.c: holding sends back, and freeing their slots only as completions are polled. */

/* Give a new QP its qp->strict, if a check needs that. It is freed with free(). */
int strict_add_sends(struct soft_qp *qp);

/* In place of qp_stage_send() and qp_post_staged(), for a QP with qp->strict. */
int strict_stage_send(struct soft_qp *qp, uint32_t staged, const struct ibv_send_wr *wr,
		      const struct path *to);
void strict_post_staged(struct soft_qp *qp, uint32_t count);

/* Send what is held back, before the QP is modified or destroyed. The caller holds its lock. */
void strict_send_now(struct soft_qp *qp);

/* The QP has been reset, and its send queue is empty. The caller holds its lock. */
void strict_forget_sends(struct soft_qp *qp);

/* In place of cq_take(), for a CQ that is watched. The caller holds no lock. */
int strict_poll(struct soft_cq *cq, int count, void *entries, size_t entry_size);

/* strict_memory.c: what pinning a region's pages would mean. Any locks may be held. */

/* Allocate a copy of @model whose every use is checked, and count @pages against RLIMIT_MEMLOCK. */
int strict_create_pin(const struct pin *model, struct range pages, struct pin **pin);
void strict_free_pin(struct pin *pin);

/* A position in the sequence of the device's writes to registered memory. */
uint64_t strict_write_count(void);
/* Whether the device may have written to any of @span since that position. */
bool strict_has_written(const struct span *span, uint64_t since);
