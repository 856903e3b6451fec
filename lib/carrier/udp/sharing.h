/*
 * How one user's processes come to have the same socket for port 4791 of an address. Calls hold the
 * control lock.
 *
 * A socket has a name (see runtime/name.h) and some shared memory. Every process that has the
 * socket has all three, and hands them to any newcomer that calls the name.
 *
 * If nobody answers, those processes are stopped. The newcomer then binds another socket with
 * SO_REUSEPORT, under another name, and steers all packets to it. Its call stays open, and when
 * that is answered at last, it gives up its socket for the older one.
 */
#pragma once

#include "carrier/udp/port_memory.h"
#include "carrier/udp/socket.h"
#include "runtime/name.h"

enum { MAX_PORT_SOCKETS = 16 };

struct port_socket {
	int fd;
	struct watch *watch; /* NULL if there is no socket */
	struct port_mapping mapping;
	unsigned number; /* ends its name */
	bool is_paused;	 /* the watch; guarded by the UDP lock */
};

struct sharing {
	/* The owner sets the first four members, and zeroes the rest. */
	void (*readable)(void *sharing); /* the callback of the socket's watch */
	/* We have a new socket. @old is closed after this call, and is NULL the first time. */
	void (*socket_changed)(struct sharing *sharing, const struct port_socket *old);
	const struct path *at;
	const struct udp_sender *sender;

	struct port_socket socket; /* changes under the UDP lock too */
	struct name name;

	/* Our unanswered calls to the names of other sockets, by number. */
	struct sharing_call {
		struct sharing *sharing;
		struct watch *watch;
		int fd;
	} calls[MAX_PORT_SOCKETS];
	struct timer review;
	uint64_t review_ns; /* the latest wait for a review */
};

/*
 * Get a socket now, or start asking for one. Returns -EADDRINUSE if a stranger has the port, and
 * then tries again at least once a second.
 */
int sharing_join(struct sharing *sharing);

void sharing_close(struct sharing *sharing);
