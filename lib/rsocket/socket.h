/*
 * What every kind of rsocket has, and its lifetime. This layer uses only the public rdma_* and
 * ibv_* calls. Inside it a failure is -errno, and unless noted the caller holds the socket's lock.
 */
#pragma once

#include <pthread.h>
#include <rdma/rsocket.h>

#include "base/list.h"
#include "base/sys.h"
#include "rsocket/cursor.h"
#include "rsocket/options.h"
#include "wire/address.h"

struct rsocket;

/* A call that sends or receives. */
struct transfer {
	struct cursor data;
	int flags;	       /* MSG_* */
	union address address; /* to or from, for a datagram; else of no family */
	size_t excess;	       /* of a datagram that did not fit */
};

/* Where one would have to wait it gives -EAGAIN. A call whose entry is NULL is refused. */
struct socket_ops {
	int (*bind)(struct rsocket *socket, const union address *address);
	int (*connect)(struct rsocket *socket, const union address *address);
	int (*shutdown)(struct rsocket *socket, int how);

	/* Move what they can of the data. They return 0 when the call need not go on. */
	int (*send)(struct rsocket *socket, struct transfer *transfer);
	int (*receive)(struct rsocket *socket, struct transfer *transfer);

	/* Take completions; ask for an event with the next one. NULL in a socket that has none. */
	void (*progress)(struct rsocket *socket);
	void (*arm)(struct rsocket *socket);

	/* The POLL* events that hold. */
	short (*readiness)(struct rsocket *socket);

	/* For the service. The event is a copy, and its id may be gone unless it is socket->id. */
	void (*take_event)(struct rsocket *socket, const struct rdma_cm_event *event);
	void (*on_readable)(struct rsocket *socket);

	/* The descriptor has been closed. It may wait, and calls socket_end() now or later. */
	void (*close)(struct rsocket *socket);
	bool (*is_busy)(const struct rsocket *socket); /* and so cannot be closed; may be NULL */
};

/* Told, under the socket's lock, whenever its readiness may have changed. */
struct watcher {
	struct list in_socket;
	void (*wake)(struct watcher *watcher);
};

struct rsocket {
	pthread_mutex_t lock;
	_Atomic unsigned references; /* keep its memory, and no more */
	struct list in_all;
	const struct socket_ops *ops;
	int fd; /* -1 in a connection that is not accepted yet */
	int family, type;
	struct options options;
	struct list watchers;

	bool is_closed;	   /* by the program */
	bool has_ended;	   /* nothing is left of it but memory */
	bool is_inherited; /* it belongs to the parent of a fork, and must not even be locked */
	bool is_armed;	   /* the service will hear of its next completion */

	struct rdma_cm_id *id; /* of a stream, from its first bind or connect */
	union address local, remote;
	int error; /* for SO_ERROR, as an errno */
	bool has_unreported_connect;
	struct list in_listener; /* until it is accepted; under the listener's lock */
	union {
		struct stream *stream;
		struct listener *listener;
		struct datagrams *datagrams;
		struct poll_set *set;
	};
};

/* These take no socket's lock. */

/* With one reference, and no descriptor yet. NULL if memory is short. */
struct rsocket *socket_new(const struct socket_ops *ops, int family, int type);
void socket_hold(struct rsocket *socket);
void socket_release(struct rsocket *socket);

/* Make @fd its name, and return that. On failure close it. @fd may be -errno. */
int socket_publish(struct rsocket *socket, int fd);

/* With a reference; NULL unless it has been published under @fd. */
struct rsocket *socket_find(int fd);
bool socket_exists(int fd);

/* The socket of a call, held and locked; or NULL, with errno set. */
struct rsocket *socket_enter(int fd);

/* Undo that, and make @result what the call returns. */
ssize_t socket_leave(struct rsocket *socket, ssize_t result);

/* Call @visit for each that is open or lingering, whose lock can be had within a second. */
void sockets_each(void (*visit)(struct rsocket *socket, void *argument), void *argument);

/* And for these the caller holds it. */

void socket_notify(struct rsocket *socket);
void socket_arm(struct rsocket *socket);

/* Its kind has destroyed all that is its own. Destroy the id, and take no more events. */
void socket_end(struct rsocket *socket);

/* Fetch the POLL* events among @events that hold. If none does and it is to @arm, it is armed. */
short socket_poll(struct rsocket *socket, short events, bool arm);

/* After an rdma_* or ibv_* call that has failed, and set errno. */
static inline int last_error(void)
{
	int err = -errno;

	return err < 0 ? err : -EIO;
}
