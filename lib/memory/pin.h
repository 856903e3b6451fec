/*
 * A pin stands for the pages that a memory region was registered with, and every access to the
 * program's memory goes through one. It follows those pages, as an adapter would, when the program
 * unmaps, moves or protects them: see memory/release.h. The kernel pins nothing for us.
 */
#pragma once

#include <string.h>

#include "base/copy.h"
#include "base/hint.h"
#include "base/list.h"
#include "base/lock.h"
#include "memory/mapping.h"

struct pin;

struct piece;
struct access;

/* The checks of --strict and --chaos. All but the first are called under pins_lock. */
struct pin_checks {
	/* A last check of bytes that a key allows. It records its reason for false. */
	bool (*admits)(const struct pin *pin, uint32_t key, struct range bytes, unsigned access);

	/* Before each access. Returns true if it has carried the access out itself. */
	bool (*intercept)(const struct piece *piece, const struct access *access);
	void (*has_written)(const struct piece *piece, const struct access *access);
	void (*will_go)(const struct pin *pin);
};

/* Its owner sets the first four members, and zeroes the rest. */
struct pin {
	int rights;	   /* PROT_READ, with PROT_WRITE if the device may write */
	bool is_on_demand; /* it has whichever pages are mapped at the time of an access */
	bool is_null;	   /* it has no pages: reads give zeros, and writes are discarded */
	const struct pin_checks *checks; /* NULL without --strict, --chaos or a memlock limit */

	bool is_observed; /* by --strict, a sanitizer or Valgrind */

	/* While this is false, the pages are simply at their address. */
	atomic_bool needs_lock;

	/* For memory/extent.c. */
	struct list extents, in_frozen;
	unsigned generation;
};

/*
 * Guards where each pin's pages are. It is taken within malloc() and free(), so it comes last in
 * the order of locks, and its holder never calls those.
 */
extern struct lock pins_lock;

/* The caller has checked the range, and holds the lock that fork() takes. Returns 0 or -ENOMEM. */
int pin_add(struct pin *pin, struct range bytes);

/* The same lock is held, and no access to the pin is under way. */
void pin_remove(struct pin *pin);

/*
 * What has become of some of @bytes, such as "unmapped"; or NULL if they are as registered. The
 * caller holds pins_lock.
 */
const char *pin_find_damage(const struct pin *pin, struct range bytes, bool for_writing);

/* Accessing. The caller holds a shard's lock. */

/* Bytes that have passed the checks on their key, by the address that was registered. */
struct piece {
	struct pin *pin; /* NULL for memory of our own */
	uintptr_t start;
	uint32_t length;
};

struct access {
	enum { ACCESS_READ, ACCESS_WRITE, ACCESS_FETCH_ADD, ACCESS_COMPARE_SWAP } kind;
	bool is_remote; /* a peer has asked for it */
	/* Where a read puts its bytes, or a write finds them. An atomic's result goes here too. */
	uint8_t *bytes;
	struct copier *copier; /* optional, for a read */
	uint64_t swap_add, compare;
};

/* The end of a write becomes visible last, because programs wait for data by polling it. */
void write_end_last(uint8_t *to, const uint8_t *from, size_t length);

/* Carry out @access on memory that is known to allow it. */
static ALWAYS_INLINE void access_apply(struct access access, uintptr_t address, size_t length)
{
	uint64_t *word = (uint64_t *)address, original = access.compare;

	if (access.kind == ACCESS_READ && !access.copier) {
		memcpy(access.bytes, (const void *)address, length);
	} else if (access.kind == ACCESS_READ) {
		copier_copy(access.copier, access.bytes, (const void *)address, length);
	} else if (access.kind == ACCESS_WRITE) {
		write_end_last((uint8_t *)address, access.bytes, length);
	} else {
		if (access.kind == ACCESS_FETCH_ADD)
			original = __atomic_fetch_add(word, access.swap_add, __ATOMIC_SEQ_CST);
		else
			__atomic_compare_exchange_n(word, &original, access.swap_add, false,
						    __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
		memcpy(access.bytes, &original, sizeof(original));
	}
}

/* One for the rank of each shard's lock, the control lock included, and one more. */
enum { PIN_HAZARD_COUNT = LOCK_SHARD + SHARD_COUNT + 1 };

/* The pin that the holder of a shard's lock is accessing without pins_lock, or NULL. */
extern struct pin_hazard {
	alignas(CACHE_LINE) struct pin *_Atomic pin;
} pin_hazards[PIN_HAZARD_COUNT];

/* That of the first shard that this thread has locked. The last one is for a thread with none. */
static inline struct pin_hazard *own_pin_hazard(void)
{
	return &pin_hazards[(unsigned)__builtin_ctz(lock_state.held |
						    1U << (PIN_HAZARD_COUNT - 1))];
}

bool piece_access_with_lock(const struct piece *wanted, const struct access *asked);

/*
 * Returns false, and records the reason, if the piece's pages are missing. A part of a read or a
 * write may then have been done.
 */
static ALWAYS_INLINE bool piece_access(struct piece piece, struct access access)
{
	struct pin_hazard *hazard = own_pin_hazard();
	bool is_plain;

	if (!piece.pin) {
		access_apply(access, piece.start, piece.length);
		return true;
	}
	/* Pairs with pin_require_lock(): either it sees the hazard, or we see its flag. */
	store_relaxed(&hazard->pin, piece.pin);
	atomic_signal_fence(memory_order_seq_cst);
	is_plain = !atomic_load_explicit(&piece.pin->needs_lock, memory_order_acquire);
	if (likely(is_plain))
		access_apply(access, piece.start, piece.length);
	atomic_store_explicit(&hazard->pin, NULL, memory_order_release);
	if (likely(is_plain))
		return true;
	/* Naming each member lets the compiler keep them in registers until here. */
	return piece_access_with_lock(&(struct piece){ piece.pin, piece.start, piece.length },
				      &(struct access){ access.kind, access.is_remote, access.bytes,
							access.copier, access.swap_add,
							access.compare });
}

/* For memory/release.c and memory/extent.c */

/* False if there is no pin, or if the caller has interrupted this thread's own use of one. */
bool pins_can_be_frozen(void);

/* Whether any pin is on demand. The caller holds pins_lock. */
bool pins_are_on_demand(void);

/* Make later accesses take pins_lock, which the caller holds, and wait for those under way. */
void pin_require_lock(struct pin *pin);
