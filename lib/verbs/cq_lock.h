/*
 * Which locks guard a CQ. Usually its QPs are all in its own shard, and that shard's lock is
 * enough. A CQ is shared if QPs of other shards complete on it too. The program's calls then take
 * the locks of all those shards, and a shard that adds a completion takes the CQ's own lock after
 * its own.
 *
 * The CQ's own lock would not do for a poll. A shard sends a message's ACK just before it releases
 * its lock, and a program that got the completion earlier could exit with that ACK unsent.
 */
#pragma once

#include "verbs/objects.h"

static inline bool cq_is_shared(const struct soft_cq *cq)
{
	return load_relaxed(&cq->other_shards);
}

static inline unsigned cq_shard_set(const struct soft_cq *cq)
{
	return cq->other_shards | 1U << cq->shard->index;
}

/* For cq_lock() and cq_unlock(). */
void cq_lock_shared(struct soft_cq *cq);
void cq_unlock_shared(struct soft_cq *cq);
void cq_visit_shared(struct soft_cq *cq, void (*visit)(struct shard *shard, bool flag), bool flag);

/* Let QPs of @shard complete on the CQ, which may be NULL. Needs only the control lock. */
void cq_admit_shard(struct ibv_cq *cq, const struct shard *shard);

/* For the program's calls. The caller holds no lock. */
static inline void cq_lock(struct soft_cq *cq)
{
	lock_take_after_waiters(&cq->shard->lock);
	if (cq_is_shared(cq))
		cq_lock_shared(cq);
}

static inline void cq_unlock(struct soft_cq *cq)
{
	if (cq_is_shared(cq))
		cq_unlock_shared(cq);
	else
		shard_unlock(cq->shard);
}

/*
 * Between those two: call @visit for each of the CQ's shards, with only that shard's lock held.
 */
static inline void cq_visit_shards(struct soft_cq *cq,
				   void (*visit)(struct shard *shard, bool flag), bool flag)
{
	if (cq_is_shared(cq))
		cq_visit_shared(cq, visit, flag);
	else
		visit(cq->shard, flag);
}

/* For a shard that changes the CQ on behalf of one of its QPs. */
static inline void cq_lock_entries(struct soft_cq *cq)
{
	assert(lock_state.held & cq_shard_set(cq) << LOCK_SHARD);
	if (cq_is_shared(cq))
		lock_take(&cq->lock);
}

static inline void cq_unlock_entries(struct soft_cq *cq)
{
	if (cq_is_shared(cq))
		lock_release(&cq->lock);
}
