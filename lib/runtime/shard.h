/*
 * A shard is one lock and all that it guards. Whichever thread holds the lock does the shard's
 * work: the program's when it posts or polls, or else the loop's.
 *
 * Each CQ and QP belongs to one of the data shards for life, so threads with shards of their own
 * run side by side. The control shard has no QP. Its lock, the control lock, guards the CM, the
 * host's addresses, the peers' sockets, and the creation and destruction of objects. The holder of
 * the control lock may take a data shard's lock, and never the other way round.
 */
#pragma once

#include <errno.h>

#include "base/hint.h"
#include "base/postpone.h"
#include "base/spin.h"
#include "base/table.h"
#include "base/task.h"
#include "base/timer.h"

/* The kinds of packet, as bits, by whether a thread of the program will come looking for them. */
enum traffic {
	TRAFFIC_AWAITED = 1 << 0,   /* it leads to a completion or to a CM event */
	TRAFFIC_ONE_SIDED = 1 << 1, /* a plain WRITE, READ or atomic */
	TRAFFIC_ALL = (1 << 2) - 1,
};

/* A doorbell's mask has the kinds of traffic that peers are not to ring for, and these bits. */
enum {
	DOORBELL_ACTIVE = 1 << 2, /* the link is active, so each receive of its shard looks at it */
	DOORBELL_STEADY = 1 << 3, /* the shard has been in polling mode for a whole tick */
};

struct shard {
	alignas(CACHE_LINE) struct lock lock;
	unsigned index;
	struct list tasks; /* these run when the lock is about to be released */
	struct timers timers;
	struct list retries; /* see shard_retry() */
	struct timer retry_timer;

	/* A timerfd that wakes the loop for the timers. */
	struct watch *alarm; /* NULL until the shard is started */
	int alarm_fd;
	uint64_t alarm_ns, slack_ns;
	atomic_bool is_in_use; /* it is set under the control lock, for good */

	/* For runtime/polling.c. */
	struct polling {
		bool is_on;	/* polling mode */
		bool is_recent; /* the program has polled since the last tick */
		bool is_loop_receiving;
		bool is_streaming; /* the loop's spin ran out of time, and is about to go on */
		unsigned mask;	   /* for the doorbells of its active links */
		unsigned ticks;	   /* since polling mode began */
		unsigned polls, spinners;
		uint64_t one_sided_packets, one_sided_seen;
		uint64_t one_sided_by_loop; /* those for which the loop has had to wake */
		struct spin loop_spin;
		uint64_t stream_bytes; /* one-sided, by UDP, and not yet spent on a nap */
		struct timer nap;
		struct reply_wait {
			unsigned wakeups, credits;
			uint64_t packets_seen, by_loop_seen; /* at the previous completion */
			struct spin spin;
		} reply_wait;
		struct timer tick;
	} polling;

	/* For lib/carrier. */
	struct list backlogs;
	struct table links_by_address;
	struct list links, active_links;
	unsigned active_link_count, closed_links;
	struct timer link_review, link_backstop;
	struct board *board; /* NULL until a channel is ready for peers' tokens */
	int token_fd;
	struct udp_queue *udp_queue;
	unsigned udp_polls_left;
	struct list udp_inbox; /* guarded by the inboxes' lock */
	atomic_bool has_udp_mail;

	/* For lib/verbs. The first two change under the control lock too. */
	struct table endpoints; /* of its QPs, by number */
	struct list qps;
	uint32_t qpn_cursor;
	struct table cwnds;
	struct list held_sends; /* by --strict */
	alignas(CACHE_LINE) struct lock events_lock;
};

/* The data shards, and after them the control shard. */
extern struct shard shards[SHARD_COUNT + 1];
#define control_shard (&shards[SHARD_COUNT])

/* NOLINTBEGIN(bugprone-macro-parentheses): @name is a name to declare */
#define for_each_data_shard(name) for (struct shard *name = shards; name < control_shard; name++)
#define for_each_shard(name) for (struct shard *name = shards; name <= control_shard; name++)
/* NOLINTEND(bugprone-macro-parentheses) */

void shard_init(struct shard *shard, unsigned index);

/*
 * The data shard for a new object: the one numbered @index, or for 0 the calling thread's. Threads
 * get shards in turn as they first ask. The caller holds the control lock.
 */
struct shard *shard_choose(unsigned index);

/* Set the alarm for the first timer, plus the slack. The caller holds the lock. */
void shard_set_alarm(struct shard *shard);

/* The same, but only if that brings it forward. */
void shard_advance_alarm(struct shard *shard);

/* Run @task again in a millisecond or two, since nothing will say when it can succeed. */
void shard_retry(struct shard *shard, struct task *task);

static inline bool shard_is_locked(const struct shard *shard)
{
	return lock_is_held(&shard->lock);
}

static inline void shard_defer(struct shard *shard, struct task *task)
{
	assert(shard_is_locked(shard));
	task_append(&shard->tasks, task);
}

/* Also runs the tasks that those defer. */
static inline void shard_run_tasks(struct shard *shard)
{
	assert(shard_is_locked(shard));
	for (struct task *task; (task = task_pop(&shard->tasks));)
		task->run(task);
}

static inline void shard_lock(struct shard *shard)
{
	lock_take(&shard->lock);
}

/* First runs the deferred tasks, and brings the alarm forward if a new timer needs that. */
static inline void shard_unlock(struct shard *shard)
{
	shard_run_tasks(shard);
	if (unlikely(shard->timers.needs_review))
		shard_advance_alarm(shard);
	lock_release(&shard->lock);
}

/* For the holder of the control lock, which may be this shard's. */
static inline void shard_lock_too(struct shard *shard)
{
	if (shard != control_shard)
		shard_lock(shard);
}

static inline void shard_unlock_too(struct shard *shard)
{
	if (shard != control_shard)
		shard_unlock(shard);
}

void control_lock(void);
void control_unlock(void);

/* Runs @call, an expression that gives a number or -errno, under the control lock. */
#define LOCKED(call)                                                                               \
	({                                                                                         \
		int result_ = -EDEADLK;                                                            \
                                                                                                   \
		if (!call_is_reentrant()) {                                                        \
			control_lock();                                                            \
			result_ = (call);                                                          \
			control_unlock();                                                          \
		}                                                                                  \
		result_;                                                                           \
	})

/* The same for a call that gives -ERESTART when it needs time. It is repeated after a pause. */
#define LOCKED_WITH_RETRIES(call)                                                                  \
	({                                                                                         \
		int last_;                                                                         \
                                                                                                   \
		while ((last_ = LOCKED(call)) == -ERESTART)                                        \
			pause_briefly();                                                           \
		last_;                                                                             \
	})

void pause_briefly(void);

/*
 * Add the locks of all data shards to the control lock. What is changed only like this, such as the
 * table of memory keys, can be read under any one shard's lock.
 */
void data_shards_lock(void);
void data_shards_unlock(void);

/* Whether some thread has held a shard's lock for a second, as one in a signal handler might. */
bool shards_are_stuck(void);

/*
 * Take the shards' locks and those of their events, so that a fork copies no half-made change. Then
 * release all but the control lock. The carriers' locks are only ever taken under a shard's.
 */
void shards_freeze(void);
void shards_thaw(bool in_child);
