#include "strict/late_write.h"

#include "base/checkers.h"
#include "base/postpone.h"
#include "carrier/shm/shm.h"

_Thread_local struct write_order next_write;

/* Guarded by pins_lock. */
static struct {
	const struct pin *_Atomic pin; /* NULL if no write is late */
	struct range bytes;
	struct write_order order;
	uint8_t data[SHM_SEGMENT_SIZE];
} late;

/*
 * Store the words that are early, or the others. Checkers cannot see how the program orders a
 * peer's accesses, so these are hidden from them.
 */
static void store_words(bool early)
{
	struct range bytes = late.bytes;
	unsigned index = 0;

	checkers_begin_hiding();
	for (uintptr_t start = bytes.start, end; start < bytes.end; start = end, index++) {
		bool is_early;

		end = MIN(roundup(start + 1, sizeof(uint64_t)), bytes.end);
		is_early = end == bytes.end ? late.order.is_relaxed && index
					    : index % 2 == late.order.first_early;
		if (is_early == early)
			write_end_last((uint8_t *)start, late.data + (start - bytes.start),
				       end - start);
	}
	checkers_end_hiding();
	checkers_forget_accesses((void *)bytes.start, bytes.end - bytes.start);
	checkers_mark_defined((void *)bytes.start, bytes.end - bytes.start);
}

void late_write_finish(bool lands)
{
	if (!late.pin)
		return;
	if (lands && !pin_find_damage(late.pin, late.bytes, true))
		store_words(false);
	late.pin = NULL;
}

void late_write_land(void)
{
	if (!load_relaxed(&late.pin))
		return;
	lock_take(&pins_lock);
	late_write_finish(true);
	lock_release(&pins_lock);
}

/* The CPU's atomics on the word are lost if they fall between this load and the late store. */
static bool begin_atomic(struct piece piece, struct access access)
{
	uint64_t word;

	checkers_begin_hiding();
	word = __atomic_load_n((uint64_t *)piece.start, __ATOMIC_ACQUIRE);
	checkers_end_hiding();
	if (access.kind == ACCESS_COMPARE_SWAP && word != access.compare)
		return false;
	memcpy(access.bytes, &word, sizeof(word));
	word = access.swap_add + (access.kind == ACCESS_FETCH_ADD ? word : 0);
	memcpy(late.data, &word, sizeof(word));
	return true;
}

bool late_write_intercept(struct piece piece, struct access access)
{
	struct range bytes = { piece.start, piece.start + piece.length };

	if (late.pin && late.order.is_relaxed && next_write.is_relaxed &&
	    (bytes.end <= late.bytes.start || late.bytes.end <= bytes.start))
		return false;
	late_write_finish(true);
	if (!next_write.is_late || !access.is_remote || access.kind == ACCESS_READ ||
	    !piece.length || piece.length > sizeof(late.data) ||
	    pin_find_damage(piece.pin, bytes, true))
		return false;
	if (access.kind == ACCESS_WRITE)
		memcpy(late.data, access.bytes, piece.length);
	else if (!begin_atomic(piece, access))
		return false;
	late.pin = piece.pin;
	late.bytes = bytes;
	late.order = next_write;
	store_words(true);
	return true;
}

/* The memory may be shared with a process that goes on. */
__attribute__((destructor(101))) static void land_at_exit(void)
{
	if (!fork_was_unseen() && !call_is_reentrant())
		late_write_land();
}
