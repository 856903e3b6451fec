/*
 * A link joins two processes of one host: a ring each way, and a socket that wakes a sleeper and
 * reports a death. It is ordered and lossless, and the other end is not trusted.
 *
 * One lane writes to it, for good, and the lane that its packets last went to reads it. Calls that
 * take no lane, and do not send, are made under the engine lock.
 */
#pragma once

#include "base/backoff.h"
#include "base/copy.h"
#include "runtime/loop.h"
#include "shm/berth.h"

struct link;

enum link_verdict {
	LINK_TAKEN,
	LINK_REFUSED, /* it breaks the rules, which ends the link */
	LINK_LEFT,    /* it needs more than the reader's lane, and will be offered again */
};

struct link_ops {
	void (*opened)(struct link *link);
	enum link_verdict (*receive)(struct link *link, const struct ring_record *record);
	/* The other end has gone. The callee closes the link. */
	void (*hung_up)(struct link *link);
};

/* Goes with a record's enum bell: it is small, and may use the room that data has to leave free. */
enum { LINK_CONTROL = BELL_FOR_ALL + 1 };

struct link {
	struct list in_all;
	const struct link_ops *ops;
	int fd; /* -1 in a link from this process to itself */
	struct watch *watch;
	unsigned berth;
	unsigned writer, reader;	  /* lanes. The reader may be LANE_ANY, for the engine */
	struct shared_end *ours, *theirs; /* NULL until the greeting has come */
	struct task own_bell;		  /* stands in for the socket of a link to ourselves */

	/* For the owner. */
	uint16_t home; /* the other process's home slot, once known */
	bool is_own_user;
	struct link *by_lane[LANE_COUNT];

	/* The reader's. */
	alignas(CACHE_LINE) struct ring in;
	struct task release;
	bool is_broken, has_left_one;

	/* The writer's. */
	alignas(CACHE_LINE) struct ring out;
	struct copier copier;
	struct list backlog, waiters;
	size_t backlog_count;
	struct task settle;
	unsigned written; /* the bells of what has been, since it last settled */
	struct backoff waiting;
	bool is_blocked;
};

extern struct list links;

/* These take over @fd, a connection that we made or accepted. They return NULL on failure. */
struct link *link_offer(int fd, const struct link_ops *ops, unsigned writer);
struct link *link_accept(int fd, const struct link_ops *ops);
struct link *link_to_self(const struct link_ops *ops, unsigned writer);

/* Its waiters are deferred, unless this is a forked child. */
void link_close(struct link *link, bool in_child);

/* As ring_reserve(); or NULL, in which case @waiter runs when there is room for any record. */
uint8_t *link_reserve(struct link *link, uint32_t size, uint32_t body, unsigned flags,
		      struct task *waiter);
void link_commit(struct link *link, unsigned kind, uint32_t size, unsigned flags);

/* Send a small record of the CM's kind. If the ring is full it is queued, up to a limit. */
void link_send(struct link *link, unsigned kind, const void *bytes, uint32_t size);

void link_set_reader(struct link *link, unsigned lane);

/* Receive all that it holds. */
void link_drain(struct link *link);

/* Asks the kernel, so it knows of a death that the loop has yet to hear of. */
bool link_is_alive(const struct link *link);

/* Receive a batch from each link, and resume senders. Returns true if there is more to receive. */
bool links_serve(void);

/* The same for the links of @lane, which is held alone. Returns false if that was not enough. */
bool links_serve_in(unsigned lane);

/* Say what peers are not to wake us for. The next links_serve() finds what they wrote before. */
void links_mute(unsigned bells);
