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

/*
 * An option of level SOL_RDMA: how many bytes of the peer's receive ring sends leave unused.
 * Setting it back to 0 lets that much be sent, even if the peer has stopped reading.
 */
enum { RSOCKET_SEND_RESERVE = 1 << 16 };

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
	 * streams have sent, open or closed, has reached the peers' devices.
	 */
	RSOCKET_AWAIT_DELIVERY,
	/*
	 * On a connection, with a bool: whether the caller may hold data that it has yet to send.
	 * If the process dies while that is so, the peer reads ECONNRESET and not the end of the
	 * data.
	 */
	RSOCKET_SET_QUEUED,
};

typedef void rsocket_callback(void);
