/*
 * Bridges. In place of a TCP socket the program holds one end of a Unix socket pair, and a bridge
 * joins our end to an rsocket. So the kernel does what the program expects of a descriptor: copies,
 * fork, exec, poll and epoll, and closing by any means. The process that listened or connected owns
 * the bridge, and the rsocket service thread runs it.
 *
 * Unless a comment says otherwise, the caller holds the bridges' lock.
 */
#pragma once

#include "base/list.h"
#include "base/table.h"
#include "preload/sockets/label.h"
#include "rsocket/private.h"

/* What a bridge waits for on one descriptor. */
struct watch {
	bool is_on;
	uint32_t events;
};

/* One direction of a connection. */
struct direction {
	bool is_done;
	bool is_blocked; /* it waits for room, and not for data */
};

struct bridge {
	struct table_node by_id; /* the socket_id() of the program's end */
	struct list in_all, in_polled, in_retries;

	/* Do all that can be done now, which may destroy the bridge. poll() is for its rsocket
	 * alone. */
	void (*serve)(struct bridge *bridge);
	void (*poll)(struct bridge *bridge);

	struct label label;
	int end;     /* ours */
	int rsocket; /* -1 in a listener that does not have the RDMA port */
	struct watch end_watch, rsocket_watch, tcp_watch;

	/* Of a connection. */
	struct direction inward, outward;
	size_t filler;	/* bytes that keep the program's end unwritable while it connects */
	bool is_closed; /* the program has closed or shut down its end */
	bool is_peer_gone;
	bool resets_on_close; /* the peer is to read ECONNRESET, and not the end of the data */
	bool has_zero_linger; /* which also makes closing a reset */
	unsigned read_period; /* the polling period in which the program last read */
	int read_fd;	      /* the number at which it did */
	unsigned read_streak; /* deliveries in a row that it answered with a read that we saw */
	bool may_have_queued; /* if false, the program's end holds no inward data */
	bool is_announced;    /* epoll has reported data that is still in the rsocket */

	/* Of a listener. */
	int tcp; /* the program's original socket */
	int backlog;
	int accepted; /* an rsocket that waits for descriptors, or -1 */
	enum { HELD_ELSEWHERE, CLOSED_BY_EXEC, KEPT_HERE } fate; /* worked out before an exec */
};

/* The lock. It holds off signals and cancellation, and keeps errno. */
void bridges_lock(void);
void bridges_unlock(void);

/* Take the lock, unless this process owns no bridges or this thread already holds it. */
bool bridges_enter(void);

/*
 * The same without a system call, for callers that a child of vfork() may safely be. Signals are
 * only deferred, so the caller must not fork, or sleep in a call that they could interrupt.
 */
bool bridges_enter_for_data(void);

bool bridges_are_locked_by_caller(void);

/* Let other threads have the lock for a while. Signals stay held. */
void bridges_pause(void);
void bridges_resume(void);

/* Whether this process has bridges of its own, and whether it ever had. These take no lock. */
bool bridges_are_running(void);
bool bridges_were_used(void);

extern struct list all_bridges;

/* Open what all bridges share, unless that is open. Returns 0 or -errno. */
int bridges_start(void);

/*
 * Create a bridge that is a copy of @model, and label its ends. hand_over() gives the program its
 * end, which is closed afterwards, and must not call the RDMA library. Returns 0 or -errno.
 */
int bridge_create(const struct bridge *model,
		  int (*hand_over)(struct bridge *bridge, int program_end, void *argument),
		  void *argument, struct bridge **bridge);

/* Close the bridge's rsocket and descriptors, and free it. */
void bridge_destroy(struct bridge *bridge);

/* NULL if there is none. */
struct bridge *bridge_find(uint64_t id);

/*
 * Without the lock: returns the bridge whose program's end is at @fd, and holds the lock; or NULL.
 * It follows the hint, so it does not find a descriptor that has none.
 */
struct bridge *bridge_enter(int fd);

/* Have the service call serve() when @fd has @events, or stop that. */
void bridge_watch(struct bridge *bridge, struct watch *watch, int fd, bool is_on, uint32_t events);
void bridge_close_rsocket(struct bridge *bridge);

/* Have the service call serve() again shortly, after a shortage that no event will end. */
void bridge_retry_later(struct bridge *bridge);

/* Serve the bridges that have events now, in this thread. */
void bridges_serve_ready(void);

/*
 * Waking the service thread costs more than a message does. So a connection that the program is
 * reading is polled by the program's own threads when they wait, and its rsocket is left unarmed. A
 * timer serves it every 2 ms in case they stop, and ends the polling once the reading ends.
 */
extern struct list polled_bridges;
extern _Atomic unsigned polling_period; /* a read has to be reported only once in each */
void bridge_start_polling(struct bridge *bridge);
void bridges_stop_polling(void);

/*
 * Poll those bridges once, and return how many there were. If there is a @shortcut, it is tried
 * first for each, and returns whether it has done the polling.
 */
typedef bool poll_shortcut(struct bridge *bridge, void *argument);
unsigned bridges_poll(poll_shortcut *shortcut, void *argument);

/*
 * A thread calls these, without the lock, around any use of rsockets that the lock does not cover.
 * The connections cannot move to another process meanwhile. The third needs the lock.
 */
void bridges_begin_unlocked_use(void);
void bridges_end_unlocked_use(void);
bool bridges_have_unlocked_use(void);

/* RSOCKET_AWAIT_DELIVERY, without the lock. */
int bridges_await_delivery(int timeout_ms);

/*
 * Split the bridges with a new process that is no child of this one. One process gets the
 * listeners, which have given up their RDMA ports, and the other the connections. Returns 0 there
 * and 1 here, with the lock held in both; or -errno.
 */
enum inheritance { HEIR_GETS_LISTENERS, HEIR_GETS_CONNECTIONS };
int bridges_fork(enum inheritance inheritance);
