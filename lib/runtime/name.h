/*
 * Rendezvous by abstract Unix sockets. A name belongs to a network namespace, has one holder, and
 * vanishes with that holder, even on SIGKILL. Each starts with the version of the link format.
 * All calls are made under the engine lock.
 */
#pragma once

#include <sys/types.h>

#include "runtime/loop.h"

#define NAME_PREFIX "urcm2/"

enum { NAME_MAX_LENGTH = 96 };

struct name {
	struct watch *watch; /* NULL while the name is not held */
	int fd;
	void (*answer)(struct name *name, int fd); /* takes over each connection made to the name */
};

/* Returns -EADDRINUSE if somebody else holds it. The loop is running. */
int name_hold(struct name *name, const char *text, void (*answer)(struct name *name, int fd));

/* Answer calls that the loop has not come to yet. */
void name_answer_calls(struct name *name);

/* Does nothing if it is not held. */
void name_release(struct name *name);

/* Connect, without waiting for the holder. Returns the socket; -ECONNREFUSED if there is none. */
int name_call(const char *text);

/* The user of the process at the other end of a connection. */
uid_t name_peer_user(int fd);
