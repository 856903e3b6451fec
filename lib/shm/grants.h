/*
 * WRITEs to a program that does not poll. Each would have to wake its loop, which costs as much as
 * dozens of system calls. So a loop that has been woken for one, and has checked its key, grants
 * the peer that region for a limited number of further WRITEs, which the peer makes with
 * process_vm_writev(). The limit brings the peer back to the ring, in case that is now the quicker.
 *
 * All calls hold the shard's lock.
 */
#pragma once

#include "base/list.h"
#include "shm/remote.h"

struct link;
struct links;

enum { GRANT_COUNT = 8 };

struct grant_terms {
	uint32_t qpn, rkey;
	uint64_t iova, length;
	uint64_t base; /* the address of @iova in the owner's process */
};

/* One end's part of a link's shared memory. Starts out zero. */
struct grants_shared {
	struct grant {
		alignas(CACHE_LINE) _Atomic uint64_t number; /* 0 unless it is in force */
		struct grant_terms terms;
		_Atomic uint32_t writes, bytes; /* the peer counts its use of it here */
	} given[GRANT_COUNT];
	struct remote_copy writing;
};

/* One end's private part. Starts out zero. */
struct grants {
	struct list in_granting; /* while any is in force */
	uint64_t last_number;
	struct given {
		const void *owners[2];	  /* either revokes it */
		uint64_t *received_bytes; /* a counter for what is written; NULL if not in force */
		uint64_t number;
		uint32_t counted_bytes;
	} given[GRANT_COUNT];
};

/* The owner of the memory */

/* This may take the place of another grant. */
void grants_give(struct link *link, const struct grant_terms *terms, const struct given *given);

/* End the grants of @owner, or all if that is NULL. Afterwards no peer writes to their memory. */
void grants_revoke(struct link *link, const void *owner);

/* Bring every grant's counter up to date. */
void grants_count(struct links *links);

/* The writer */

/* Make a WRITE for the peer's QP @qpn, the end last. If this returns false, use the ring. */
bool grants_write(struct link *link, uint32_t qpn, uint32_t rkey, uint64_t address,
		  struct iovec source);
