/*
 * The single copy. A payload that would have to wait for room in the ring stays where it is, and a
 * record lends it to the peer. The peer copies it with process_vm_readv() while it handles that
 * record. It offers half of the work to the lender, which does that half if it happens to poll.
 *
 * So the receiver's memory is written only while the receiver holds its shard's lock, having
 * checked key and range. The lender's is read until the record is released, or the loan recalled.
 * All calls hold the shard's lock.
 */
#pragma once

#include "base/list.h"
#include "shm/remote.h"
#include "shm/ring.h"

struct link;

/* The size of a loan's record. Most of it is unused, and limits how many loans are out. */
enum { LOAN_RECORD_SIZE = 64 << 10, LOAN_COUNT = RING_SIZE / LOAN_RECORD_SIZE };

/* The start of that record. */
struct loan_terms {
	uint64_t number; /* the lender's position in the ring after the record */
	uint64_t address;
	uint32_t length;
	uint8_t end[8]; /* the last bytes, which the receiver stores itself */
};

/* One end's part of a link's shared memory. Starts out zero. */
struct loans_shared {
	_Atomic uint32_t is_welcome; /* this end takes loans */

	/* As a lender: the numbers of the loans that may be copied, and of the last share done. */
	alignas(CACHE_LINE) _Atomic uint64_t open[LOAN_COUNT];
	alignas(CACHE_LINE) _Atomic uint64_t share_done;

	/* As a receiver: the part of a loan that the lender may copy, if @number is not 0. */
	struct share {
		alignas(CACHE_LINE) _Atomic uint64_t number;
		_Atomic uint64_t loan, to;
		_Atomic uint32_t offset, length;
	} share;

	struct remote_copy reading, writing;
};

/* One end's private part. Starts out zero. */
struct loans {
	bool has_invited;
	uint64_t shares_offered, share_seen;

	struct list in_lending; /* while any loan may be out */
	uint64_t latest;
	struct lent {
		uint64_t number; /* 0 if it is over */
		const uint8_t *bytes;
		uint32_t length;
		const void *owners[2];
	} out[LOAN_COUNT];
};

/* The lender */

/* Whether @length bytes are better lent. If so, the ring has room for a loan's record. */
bool loans_are_better(struct link *link, uint32_t length);

/*
 * Commit a loan's record that has been reserved at @record. Either of @owners recalls it. The
 * caller has filled in whatever follows the terms.
 */
void loans_commit(struct link *link, uint8_t *record, unsigned kind, unsigned flags,
		  const struct lent *what);

/* Do a share of the copying, if the peer has offered one. */
void loans_help(struct link *link);

/* End the loans of @owner, or all if that is NULL. Afterwards no peer reads their memory. */
void loans_recall(struct link *link, const void *owner);

/* The receiver */

/* Large payloads are coming: find out, once, whether they can be lent, and tell the peer. */
void loans_invite(struct link *link);

/*
 * Copy @length bytes from @offset of a loan. Returns false if it has been recalled or the kernel
 * refuses, and may then have copied a part.
 */
bool loans_fetch(struct link *link, const struct loan_terms *terms, uint32_t offset, uint8_t *to,
		 uint32_t length);
