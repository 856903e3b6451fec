/*
 * A CQ's set of shards grows only under every shard's lock, so any one lock is enough to read it.
 */
#include "verbs/cq_lock.h"

#include "verbs/calls.h"

static void unlock_set(unsigned set)
{
	for (unsigned i = SHARD_COUNT; i--;)
		if (set >> i & 1)
			shard_unlock(&shards[i]);
}

static void lock_all(const struct soft_cq *cq)
{
	for (unsigned set = 0; set != cq_shard_set(cq);) {
		unlock_set(set);
		set = cq_shard_set(cq);
		for (unsigned i = 0; i < SHARD_COUNT; i++)
			if (set >> i & 1)
				lock_take_after_waiters(&shards[i].lock);
	}
}

/* The caller holds the lock of the CQ's own shard, which need not be the first in order. */
NOINLINE void cq_lock_shared(struct soft_cq *cq)
{
	shard_unlock(cq->shard);
	lock_all(cq);
}

NOINLINE void cq_unlock_shared(struct soft_cq *cq)
{
	unlock_set(cq_shard_set(cq));
}

NOINLINE void cq_visit_shared(struct soft_cq *cq, void (*visit)(struct shard *shard, bool flag),
			      bool flag)
{
	unsigned set = cq_shard_set(cq);

	unlock_set(set);
	for (unsigned i = 0; i < SHARD_COUNT; i++) {
		if (!(set >> i & 1))
			continue;
		shard_lock(&shards[i]);
		visit(&shards[i], flag);
		shard_unlock(&shards[i]);
	}
	lock_all(cq);
}

void cq_admit_shard(struct ibv_cq *ibv, const struct shard *shard)
{
	struct soft_cq *cq = ibv ? soft_cq(ibv) : NULL;

	if (!cq || cq_shard_set(cq) >> shard->index & 1)
		return;
	data_shards_lock();
	cq->other_shards |= 1U << shard->index;
	channel_end_offer(cq);
	data_shards_unlock();
}
