/*
 * The state and the lifetime that all kinds of rsocket share. Apart from fcntl.c, this layer
 * uses only public rdma_* and ibv_* calls. Its functions return -errno on failure. Unless a comment
 * says otherwise, the caller holds the socket's lock.
 */
#pragma once

#include "base/list.h"
#include "base/mutex.h"
#include "base/spin.h"
#include "base/sys.h"
#include "rsocket/cursor.h"
#include "rsocket/options.h"
#include "rsocket/private.h"
#include "wire/address.h"

struct rsocket;

/* The state of one call that sends or receives. */
struct transfer {
	struct cursor data;
	int flags;	       /* MSG_* */
	union address address; /* a datagram's destination or source; else AF_UNSPEC */
	size_t excess;	       /* bytes of a datagram that did not fit */
};

/* An operation that would have to wait returns -EAGAIN. A call whose entry is NULL fails. */
struct socket_ops {
	int (*bind)(struct rsocket *socket, const union address *address);
	int (*connect)(struct rsocket *socket, const union address *address);
	int (*shutdown)(struct rsocket *socket, int how);

	/* These move as much data as they can, and return 0 when the call is complete. */
	int (*send)(struct rsocket *socket, struct transfer *transfer);
	int (*receive)(struct rsocket *socket, struct transfer *transfer);

	/* Poll the socket's CQs, and arm them. Both are NULL if the socket has no CQ. */
	void (*progress)(struct rsocket *socket);
	void (*arm)(struct rsocket *socket);

	/* Returns the socket's current POLL* events. */
	short (*readiness)(struct rsocket *socket);

	/*
	 * The service thread calls these. @event is a copy, and unless its id is socket->id, that
	 * id may have been destroyed.
	 */
	void (*take_event)(struct rsocket *socket, const struct rdma_cm_event *event);
	void (*on_readable)(struct rsocket *socket);

	/* The program has closed the socket. This may wait, and leads to socket_end(). */
	void (*close)(struct rsocket *socket);
	bool (*is_busy)(const struct rsocket *socket); /* if true, rclose() fails; may be NULL */
	int (*set_callback)(struct rsocket *socket, rsocket_callback *callback);
};

/* wake() is called, under the socket's lock, whenever the socket's readiness may have changed. */
struct waiter {
	struct list in_socket;
	void (*wake)(struct waiter *waiter);
};

struct rsocket {
	struct mutex lock;
	_Atomic unsigned references; /* a reference keeps only this struct alive */
	struct list in_all;
	const struct socket_ops *ops;
	int fd; /* -1 in a connection that is not accepted yet */
	int family, type;
	struct options options;
	struct list waiters;
	struct spin spin;
	struct service *service; /* NULL until it is attached */

	bool is_hidden;	   /* @fd is a handle, and not a descriptor */
	bool is_closed;	   /* by the program */
	bool has_ended;	   /* its RDMA objects are destroyed */
	bool is_inherited; /* from the parent of a fork; the child must not use it */
	bool is_armed;	   /* its next completion wakes the service thread */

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

/* These functions do not need the socket's lock, unless they release it. */

/* Returns a locked socket with one reference and no descriptor, or NULL if memory is short. */
struct rsocket *socket_new(const struct socket_ops *ops, int family, int type);
void socket_hold(struct rsocket *socket);
void socket_release(struct rsocket *socket);

/*
 * Enter the socket in the table under @fd, which may be -errno. Returns @fd, or -errno after
 * closing it.
 */
int socket_publish(struct rsocket *socket, int fd);

/* The same under a new number: a handle if the socket is hidden, else a new eventfd's. */
int socket_publish_anew(struct rsocket *socket);

/* Returns the socket at @fd with a new reference, or NULL. */
struct rsocket *socket_find(int fd);
bool socket_exists(int fd);

/* Begin an exported call. Returns the socket, held and locked; or NULL, with errno set. */
struct rsocket *socket_enter(int fd);

/* Unlock and release the socket. Returns @result, or sets errno and returns -1 if it is -errno. */
ssize_t socket_leave(struct rsocket *socket, ssize_t result);

/*
 * Call @visit for each open or lingering socket. Returns false if it has skipped one that stayed
 * locked for a second, as one does when a signal handler has interrupted a call on it.
 */
bool sockets_each(void (*visit)(struct rsocket *socket, void *argument), void *argument);

/* The sockets that are in use belong to the other side of a fork. Here they can only be closed. */
void sockets_disown(void);

/* Set while this thread runs RSOCKET_FORK, whose child keeps the sockets and the service. */
extern _Thread_local bool sockets_go_to_child;

/* The caller of these functions holds the socket's lock. */

/* End the call that made the socket. @fd is its number, or the -errno for which it is closed. */
int socket_finish_opening(struct rsocket *socket, int fd);

void socket_notify(struct rsocket *socket);
void socket_arm(struct rsocket *socket);

/* The last step of closing: destroy the socket's id. The socket gets no events after this. */
void socket_end(struct rsocket *socket);

/* Returns which of @events are ready. If none is and @arm is set, the socket is left armed. */
short socket_poll(struct rsocket *socket, short events, bool arm);

/* Returns -errno for an rdma_* or ibv_* call that has just failed. */
static inline int last_error(void)
{
	int err = -errno;

	return err < 0 ? err : -EIO;
}
