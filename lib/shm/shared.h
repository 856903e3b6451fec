/* The memory that the two ends of a link share, and its passing over their socket. */
#pragma once

#include "shm/ring.h"

/* What a record is, and so when an end wants a byte on the socket for it. */
enum bell {
	BELL_FOR_COMPLETION =
		1 << 0,		     /* it leads to one, so a program that polls will come for it */
	BELL_FOR_CM = 1 << 1,	     /* likewise for a program that waits for CM events */
	BELL_FOR_ONE_SIDED = 1 << 2, /* a plain WRITE, READ or atomic, which no program waits for */
	BELL_FOR_ALL = (1 << 3) - 1,
};

struct shared_end {
	alignas(RING_ALIGN) _Atomic uint32_t muted; /* the kinds that it is not to be woken for */
	_Atomic uint32_t wants_room;
	_Atomic uint32_t epoch;
	_Atomic uint32_t capture_id; /* what this end sends is in that file already */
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
