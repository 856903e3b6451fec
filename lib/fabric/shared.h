/* The memory that the two ends of a link share, and its passing over their socket. */
#pragma once

#include "fabric/ring.h"

/* Whether an end wants a byte on the socket when there is something for it to do. */
enum bell { BELL_ALWAYS, BELL_IF_URGENT, BELL_RUNG };

struct shared_end {
	alignas(RING_ALIGN) _Atomic uint32_t bell;
	_Atomic uint32_t wants_room;
	_Atomic uint32_t epoch;
	struct ring_memory out;
};

/* The caller is end 0. */
struct shared {
	struct shared_end ends[2];
};

/*
 * Address space for a struct shared, holding private zeros. It is never given back, so a thread
 * that looks at a ring without the lock cannot fault. NULL if memory is short.
 */
struct shared *shared_reserve(void);

/* Make it private zeros again. */
void shared_clear(struct shared *shared);

/* Put new memory at @shared, and pass it to the other end of @socket without waiting. */
int shared_offer(struct shared *shared, int socket);

/* Put the memory that was offered at @shared. -EAGAIN if the offer has not come yet. */
int shared_accept(struct shared *shared, int socket);
