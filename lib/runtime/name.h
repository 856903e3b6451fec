/*
 * Rendezvous by the names of abstract Unix sockets. A name belongs to a network namespace, has one
 * holder, and vanishes with that holder, even on SIGKILL. Holding one needs the control lock.
 */
#pragma once

#include <sys/socket.h>

#include "runtime/loop.h"

/* The same in every release, so that they all share one set of ports and QP numbers. */
#define NAME_PREFIX "urcm2/"

struct name_text {
	char text[96];
};

struct name_text name_format(const char *format, ...) __attribute__((format(printf, 1, 2)));

struct name {
	struct watch *watch; /* NULL while the name is not held */
	int fd;
	bool has_warned;
	void (*answer)(struct name *name, int fd); /* takes over each connection made to the name */
};

/* Returns -EADDRINUSE if somebody else holds it. The loop is running. */
int name_hold(struct name *name, const char *text, void (*answer)(struct name *name, int fd));

/*
 * Hold a name together with the process that passed us @fd, its listening socket. This takes over
 * @fd, which is adopted. On success, it releases what @name held before.
 */
int name_share(struct name *name, int fd, void (*answer)(struct name *name, int fd));

/* Answer the connections that the loop has not come to yet. */
void name_accept(struct name *name);

/* Does nothing if it is not held. */
void name_release(struct name *name);

/*
 * Connect, without waiting for the holder. Returns the socket, which is not adopted yet; or
 * -ECONNREFUSED if nobody holds the name.
 */
int name_connect(const char *text);

/* Who is at the other end of a connection. For a name's holder, that is as of when it took it. */
struct ucred name_peer(int fd);
