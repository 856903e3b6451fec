/*
 * A QP that --strict, --chaos or --fault watches. Its work requests, arriving packets and
 * completions all pass through lib/strict. Calls hold the lock of the QP's shard.
 */
#pragma once

#include "transport/qp.h"

/* The receives of one QP or SRQ that are posted, or complete and not yet polled. */
struct strict_receives {
	struct list loans;
	uint32_t count;
	struct strict_cq *cq; /* NULL for an SRQ */
};

/* Starts out zero, apart from its first member. */
struct strict_cq {
	const struct ibv_cq *ibv;
	atomic_uint receives; /* of all its QPs */
	atomic_bool has_warned;
};

/*
 * Start watching @qp. When the QP goes, the caller frees qp->strict, or qp->resting if the QP is
 * resting. A new QP needs no lock. @recv_cq may be NULL.
 */
int strict_watch_qp(struct qp *qp, struct strict_cq *recv_cq);

/*
 * Under --chaos alone, a QP whose traffic meets only places that are worn out is let rest: it is
 * not watched, and runs at full speed. This ends its rest, or puts that off. It takes any QP.
 */
void strict_rouse(struct qp *qp);

/* The rest of the calls on a QP are only for one that is watched. */

/* In place of qp_stage_send(), qp_post_staged(), qp_post_recv() and qp_receive(). */
COLD int strict_stage_send(struct qp *qp, uint32_t staged, const struct ibv_send_wr *wr,
			   const struct path *to);
COLD void strict_post_staged(struct qp *qp, uint32_t count);
COLD int strict_post_recv(struct qp *qp, const struct ibv_recv_wr *wr);
COLD bool strict_receive(struct qp *qp, const struct packet *packet, const struct path *from);

/* The QP has been modified. @port_mtu is the active MTU of its port. */
void strict_after_change(struct qp *qp, enum ibv_mtu port_mtu);

/* These two take any QP: before it is modified or destroyed, and as it goes. */
void strict_before_change(struct qp *qp);
void strict_forget_work(struct qp *qp);

/* In place of recv_queue_post() for an SRQ, while strict_is_on(); and when that SRQ goes. */
COLD int strict_post_srq_recv(struct strict_receives *receives, struct recv_queue *rq,
			      const struct table *regions, const struct ibv_recv_wr *wr);
void strict_forget_receives(struct strict_receives *receives);

/* A poll has given @count entries. @shard_set has a bit for each of the CQ's shards, all locked. */
void strict_note_poll(unsigned shard_set, int count, void *entries, size_t entry_size);

void strict_report_overflow(const struct ibv_cq *cq, const struct ibv_wc *lost);
