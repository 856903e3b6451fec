/*
 * The program's sockets that are rsockets underneath. Each keeps its TCP socket, which is never
 * connected, for its descriptor's sake: that holds its number, its flags and its options.
 */
#pragma once

#include <rdma/rsocket.h>

#include "base/list.h"

enum { MAX_DESCRIPTORS = 1 << 20 };

enum direction { INWARD, OUTWARD, DIRECTION_COUNT };

struct direct {
	struct list in_all;
	int fd; /* -1 once the program has closed it, or it has been bridged */
	int rsocket;
	bool is_listener;
	unsigned references;
	unsigned calls[DIRECTION_COUNT]; /* that the program's threads are in */
};

/* Guards all of this library's state. The calls below take it themselves unless they say not. */
void sockets_lock(void);
void sockets_unlock(void);

/* A test that takes no lock, so calls on other descriptors stay safe in signal handlers. */
bool direct_exists(int fd);

/* Make @rsocket blocking or not, as @fd is. */
int direct_copy_flags(int fd, int rsocket);

/* One with no descriptor. If memory is short it is NULL, and @rsocket is closed. Takes no lock. */
struct direct *direct_new(int rsocket);

/* From now on @fd means @rsocket, which is closed on failure. Returns 0 or -errno. */
int direct_add(int fd, int rsocket, bool is_listener);

/* One of the program's calls on a direct socket. */
struct call {
	struct direct *direct; /* NULL if the descriptor is an ordinary one */
	enum direction direction;
};

struct call call_begin(int fd, enum direction direction);

/* Takes a struct call. As a cleanup function it also runs on cancellation. Leaves errno alone. */
void call_end(void *call);

/* @direct_call, in which twin is the rsocket, if @fd is direct; else @plain_call. */
#define EITHER(fd, direction, direct_call, plain_call)                                             \
	__extension__({                                                                            \
		struct call call_ __attribute__((cleanup(call_end))) = call_begin(fd, direction);  \
		int twin = call_.direct ? call_.direct->rsocket : -1;                              \
		twin >= 0 ? (direct_call) : (plain_call);                                          \
	})

/* @fd is about to be closed. Does nothing to an ordinary one. */
void direct_forget(int fd);

/* Make it an ordinary descriptor that the bridge serves. Returns -errno if that cannot be done. */
int direct_to_bridge(int fd);

/* For the bridge, which holds the lock. The last release closes the rsocket. */
void direct_release(struct direct *direct);
