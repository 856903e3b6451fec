/* A CQ's set of shards grows only under every shard's lock, so holding any one keeps it still. */
#include "verbs/cq_lock.h"

#include "verbs/calls.h"

static struct shard *shard_at(const struct soft_cq *cq, unsigned index)
{
	return &cq->shard->shard->runtime->shards[index];
}

static unsigned shards_of(const struct soft_cq *cq)
{
	return cq->other_shards | 1U << cq->shard->shard->index;
}

static void unlock_set(const struct soft_cq *cq, unsigned set)
{
	for (unsigned i = SHARD_COUNT; i--;)
		if (set >> i & 1)
			shard_unlock(shard_at(cq, i));
}

static void lock_all(const struct soft_cq *cq)
{
	for (unsigned set = 0; set != shards_of(cq);) {
		unlock_set(cq, set);
		set = shards_of(cq);
		for (unsigned i = 0; i < SHARD_COUNT; i++)
			if (set >> i & 1)
				lock_take_after_waiters(&shard_at(cq, i)->lock);
	}
}

/* The caller holds the lock of the CQ's own shard, which need not be the first in order. */
NOINLINE void cq_lock_shared(struct soft_cq *cq)
{
	shard_unlock(cq->shard->shard);
	lock_all(cq);
}

NOINLINE void cq_unlock_shared(struct soft_cq *cq)
{
	unlock_set(cq, shards_of(cq));
}

NOINLINE void cq_visit_shared(struct soft_cq *cq, void (*visit)(struct shard *shard, bool flag),
			      bool flag)
{
	unsigned set = shards_of(cq);

	unlock_set(cq, set);
	for (unsigned i = 0; i < SHARD_COUNT; i++) {
		if (!(set >> i & 1))
			continue;
		shard_lock(shard_at(cq, i));
		visit(shard_at(cq, i), flag);
		shard_unlock(shard_at(cq, i));
	}
	lock_all(cq);
}

/*
 * Ending an offer may receive packets, and a DREQ among them takes its QP's lock. So that waits
 * until the other locks are released. By then the CQ is shared, and gets no new offer.
 */
void cq_admit_shard(struct ibv_cq *ibv, const struct shard *shard)
{
	struct soft_cq *cq = ibv ? soft_cq(ibv) : NULL;

	if (!cq || shards_of(cq) >> shard->index & 1)
		return;
	runtime_lock_others(shard->runtime);
	cq->other_shards |= 1U << shard->index;
	runtime_unlock_others(shard->runtime);
	shard_lock_too(cq->shard->shard);
	channel_end_offer(cq);
	shard_unlock_too(cq->shard->shard);
}
