/*
 * A link joins two shards of one host, usually in different processes. It is a ring each way in
 * shared memory, and a socket that serves as a doorbell and reports the other end's death. It is
 * ordered and lossless, and the other end is not trusted. All calls hold the shard's lock.
 *
 * Only a shard's active links are polled. A link becomes active when it is used or its doorbell
 * rings, and idle ones become inactive, so that the cost of a poll does not grow with idle peers.
 */
#pragma once

#include <sys/socket.h>

#include "base/copy.h"
#include "carrier/shm/shared.h"
#include "carrier/shm/wake.h"
#include "runtime/loop.h"

struct link;

struct link_ops {
	void (*opened)(struct link *link);
	/* Returns false if the record breaks the rules, which ends the link. */
	bool (*receive)(struct link *link, const struct ring_record *record);
	/* The other end has gone. The callee closes the link. */
	void (*hung_up)(struct link *link);
};

/* The links of one shard. */
struct links {
	struct shard *shard;
	const struct link_ops *ops;
	struct list all, active;
	unsigned count, active_count;
	struct timer review; /* looks for active links that have become idle */

	/* For carrier/shm/wake.c. */
	struct timer backstop;
	int token_fd;
	struct board board;
};

/* Goes with a record's enum traffic: it is small, and may use room that data has to leave free. */
enum { LINK_CONTROL = TRAFFIC_ALL + 1 };

struct link {
	struct list in_all, in_active;
	struct links *links;
	struct shared *shared;
	struct shared_end *ours, *theirs; /* NULL until the greeting has come */
	struct task flush;
	uint64_t reviewed_position; /* the sum of both rings' positions at the last review */

	struct ring in;
	bool is_broken, is_receiving, has_read;

	struct ring out;
	unsigned written; /* the traffic that has been committed since the last flush */
	bool is_blocked;
	struct list backlog, waiters;
	struct task round_end; /* is among the waiters while there are any others */
	size_t backlog_count;
	struct copier copier;
	struct timer stall;
	uint64_t stall_position; /* how far the peer had read when that timer was started */
	bool is_stalled;

	int fd; /* -1 in a link from a shard to itself */
	struct watch *watch;

	/* For carrier/shm/wake.c. */
	struct board_memory *their_board; /* NULL unless the peer has shown one */
	uint64_t unrung; /* where the last record ends that was left to the peer's program, or 0 */
	uint64_t unrung_at_tick;

	/* For carrier/shm/peers.c. */
	uint16_t home; /* the other end's home slot, once known */
	struct ucred peer;
	bool is_own_user;
	struct list twins; /* a ring of all links to that shard */
};

void links_init(struct links *links, struct shard *shard, const struct link_ops *ops);

/* Close them all. Senders that wait for room are forgotten. */
void links_close(struct links *links);

/* Receive a batch from each active link, and resume senders. True if there is more to receive. */
bool links_receive(struct links *links);

/* Pass the shard's doorbell mask on to the peers. Returns true if there is work already. */
bool links_set_mask(struct links *links, unsigned mask);

/* The first two take over @fd, an adopted connection that we made or accepted. */
int link_offer(struct links *links, int fd, struct link **link);
void link_accept(struct links *links, int fd);
int link_to_self(struct links *links);

/* Senders that wait for room are resumed, and find the link gone. */
void link_close(struct link *link);

/* As ring_reserve(); or NULL, in which case @waiter runs when there is room for any record. */
uint8_t *link_reserve(struct link *link, uint32_t size, uint32_t body, unsigned flags,
		      struct task *waiter);
void link_commit(struct link *link, unsigned kind, uint32_t size, unsigned flags);

/* The same for a packet that leads to a completion, if the peer has shown its board. */
void link_commit_for_program(struct link *link, unsigned kind, uint32_t size,
			     const struct board_packet *packet);

/* Send a small record for the CM. If the ring is full it is queued, up to a limit. */
void link_send(struct link *link, unsigned kind, const void *bytes, uint32_t size);

/*
 * For a link that is full: whether its peer has read nothing for a long time. When that becomes
 * true, the waiters run.
 */
bool link_is_stalled(struct link *link);

/*
 * Senders that wait for room take turns, in rounds. Each end counts its rounds in a number that is
 * odd while senders wait, and grows by 2 from one round to the next. A sender that waits during one
 * round has had a turn by the end of the next.
 */
static inline uint32_t link_peer_round(const struct link *link)
{
	/* Pairs with the store in advance_round(), so that we see the records of earlier rounds. */
	return link->theirs ? atomic_load_explicit(&link->theirs->round, memory_order_acquire) : 0;
}

/* Receive all that it holds. */
void link_drain(struct link *link);

/* Asks the kernel, so it knows of a death that the loop has yet to hear of. */
bool link_is_alive(const struct link *link);

static inline bool link_is_to_self(const struct link *link)
{
	return link->fd < 0;
}
