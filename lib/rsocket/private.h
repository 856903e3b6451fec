/*
 * Extensions of the r* calls for urcm's own librspreload, which is built and installed with this
 * library. They are not part of the API.
 */
#pragma once

#include <rdma/rsocket.h>

/*
 * A flag for rsocket()'s type and for repoll_create(). The result is a handle that only the r*
 * calls know, and not a descriptor that the program could see or close. A hidden listener accepts
 * hidden sockets.
 */
enum { RSOCKET_HIDDEN = 1 << 30 };

/* Options of level SOL_RDMA. */
enum {
	/*
	 * How many bytes of the peer's receive ring sends leave unused. Setting it back to 0 lets
	 * that much be sent, even if the peer has stopped reading.
	 */
	RSOCKET_SEND_RESERVE = 1 << 16,
	/*
	 * How many milliseconds a connect waits for each answer from the network, or 0 for the
	 * CM's limit. It then fails with ETIMEDOUT, and the listener's program sees no connection.
	 */
	RSOCKET_ANSWER_MS,
};

/* For rshutdown(): as SHUT_RDWR, but after the data the peer reads ECONNRESET. */
enum { RSOCKET_SHUT_RESET = 1 << 16 };

/* Commands of rfcntl(). */
enum {
	/*
	 * On a repoll set, with an rsocket_callback. The service thread calls that, holding no
	 * lock, whenever the set may have events. One last call may overlap the set's rclose().
	 */
	RSOCKET_SET_CALLBACK = 1 << 16,
	/*
	 * On -1, with an int of milliseconds. Wait that long at most until all that the process's
	 * streams have sent, open or closed, has reached the peers' devices. Returns 1 if some is
	 * still on its way, and otherwise 0. Fails with EDEADLK if no wait could deliver it.
	 */
	RSOCKET_AWAIT_DELIVERY,
	/* On -1. Whether any rsocket, open or closed, needs our descriptors. Takes no lock. */
	RSOCKET_IS_IN_USE,
	/*
	 * On -1. RSOCKET_FORK is a fork() whose child gets the rsockets, while its parent is left
	 * as a child would be. No other thread may be using one. It has to come between the other
	 * two, which stop and start urcm's threads. RSOCKET_PAUSE fails on a real device, or if
	 * the process has an rsocket that is not hidden.
	 */
	RSOCKET_PAUSE,
	RSOCKET_FORK,
	RSOCKET_RESUME,
};

typedef void rsocket_callback(void);
