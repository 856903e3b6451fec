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

enum bridge_fd { BRIDGE_END, BRIDGE_RSOCKET, BRIDGE_TCP, BRIDGE_FD_COUNT };

/* One direction of a connection. */
struct direction {
	bool is_done;
	bool is_blocked; /* it waits for room, and not for data */
};

struct bridge {
	struct table_node by_id; /* the socket_id() of the program's end */
	struct list in_all, in_polled, in_retries;

	/* Do all the work that is ready, or only the rsocket's. Either may destroy the bridge. */
	void (*serve)(struct bridge *bridge);
	void (*poll)(struct bridge *bridge);

	struct label label;
	int end;			   /* our end of the Unix socket pair */
	int rsocket;			   /* -1 in a listener that does not have the RDMA port */
	uint32_t awaited[BRIDGE_FD_COUNT]; /* see bridge_await() */

	/* Of a connection. */
	struct direction inward, outward;
	size_t filler;	/* bytes that keep the program's end unwritable while it connects */
	bool is_closed; /* the program has closed or shut down its end */
	bool is_peer_gone;
	bool resets_on_close; /* the peer is to read ECONNRESET, and not the end of the data */
	bool has_zero_linger; /* SO_LINGER is 0 s, so closing is a reset */
	unsigned read_period; /* the polling period in which the program last read */
	int read_fd;	      /* the descriptor that it read */
	unsigned read_streak; /* deliveries in a row that it has read through our calls */
	bool may_have_queued; /* if false, the program's end holds no inward data */
	bool is_announced;    /* epoll has reported data that is still in the rsocket */

	/* Of a listener. */
	int tcp; /* the program's original socket */
	int backlog;
	int accepted; /* an rsocket that waits for descriptors, or -1 */
	enum { HELD_ELSEWHERE, CLOSED_BY_EXEC, KEPT_HERE } fate; /* worked out before an exec */
};

static inline bool is_listener(const struct bridge *bridge)
{
	return bridge->label.is_listener;
}

static inline bool is_connection(const struct bridge *bridge)
{
	return !bridge->label.is_listener;
}

/* While a thread holds the lock it takes no signal or cancellation. Unlocking restores errno. */
void bridges_lock(void);
void bridges_unlock(void);

/* Take the lock, unless this process owns no bridges or this thread already holds it. */
bool bridges_enter(void);

/*
 * The same without a system call. It does not tell a child of vfork() from the owner, so it is only
 * for moving data. Signals are deferred and not blocked, so the caller must not fork or sleep.
 */
bool bridges_enter_for_data(void);

bool bridges_are_locked_by_caller(void);

/* Let other threads have the lock for a while. Signals stay held. */
void bridges_pause(void);
void bridges_resume(void);

/* Whether this process has bridges of its own, and whether it ever had. These take no lock. */
bool bridges_are_running(void);
bool bridges_were_used(void);

/* visit() may destroy the bridge that it is given, and no other. */
void bridges_each(bool (*test)(const struct bridge *bridge), void (*visit)(struct bridge *bridge));
bool bridges_any(bool (*test)(const struct bridge *bridge));

/* Open the repoll set and the timer, unless they are open. Returns 0 or -errno. */
int bridges_start(void);

/*
 * Create a bridge that is a copy of @model, and label its ends. hand_over() gives the program its
 * end, which is closed afterwards, and must not call the RDMA library. Returns 0 or -errno.
 */
int bridge_create(const struct bridge *model,
		  int (*hand_over)(struct bridge *bridge, int program_end, void *argument),
		  void *argument, struct bridge **bridge);

/* Close the bridge's rsocket, and stop serving the bridge. */
void bridge_suspend(struct bridge *bridge);

/* The same, and close its descriptors and free it. */
void bridge_destroy(struct bridge *bridge);

/* Whether some process still holds the program's end. */
bool bridge_is_open(const struct bridge *bridge);

/* NULL if there is none. */
struct bridge *bridge_find(uint64_t id);

/*
 * Take the lock, and return the bridge whose program's end is at @fd. Returns NULL, without the
 * lock, if this process does not own that bridge or @fd has no hint.
 */
struct bridge *bridge_enter(int fd);

/* Have the service call serve() on @events, or never if they are 0. Any events imply EPOLLHUP. */
void bridge_await(struct bridge *bridge, enum bridge_fd which, uint32_t events);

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
 * Call the first two, without the lock, around any use of rsockets that the lock does not cover. No
 * heir can take the connections meanwhile. bridges_have_unlocked_use() needs the lock.
 */
void bridges_begin_unlocked_use(void);
void bridges_end_unlocked_use(void);
bool bridges_have_unlocked_use(void);

/* RSOCKET_AWAIT_DELIVERY, without the lock. */
int bridges_await_delivery(int timeout_ms);

/*
 * Split the bridges with a new process that is no child of this one. One process gets the
 * listeners, which have given up their RDMA ports, and the other the connections. Returns 0 in the
 * heir and 1 in this process, with the lock held in both; or -errno.
 */
enum inheritance { HEIR_GETS_LISTENERS, HEIR_GETS_CONNECTIONS };
int bridges_fork(enum inheritance inheritance);
