#include "strict/late_write.h"

#include "base/checkers.h"
#include "base/postpone.h"
#include "carrier/shm/shm.h"

_Thread_local struct write_order next_write;

/* Guarded by pins_lock. */
static struct {
	const struct pin *_Atomic pin; /* NULL if no write is late */
	struct range bytes, landed;
	bool is_relaxed;
	uint8_t data[SHM_SEGMENT_SIZE];
} late;

/* Checkers cannot see how the program orders a peer's accesses, so these are hidden from them. */
static void store(uintptr_t start, uintptr_t end)
{
	checkers_begin_hiding();
	write_end_last((uint8_t *)start, late.data + (start - late.bytes.start), end - start);
	checkers_end_hiding();
	checkers_forget_accesses((void *)start, end - start);
	checkers_mark_defined((void *)start, end - start);
}

void late_write_finish(bool lands)
{
	if (late.pin && lands && !pin_find_damage(late.pin, late.bytes, true)) {
		store(late.bytes.start, late.landed.start);
		store(late.landed.end, late.bytes.end);
	}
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

/* The parts meet at aligned addresses, so that no word is ever seen half written. */
static struct range early_range(struct range bytes, enum early_part early)
{
	uintptr_t second_word = roundup(bytes.start + 1, sizeof(uint64_t));
	uintptr_t last_word = (bytes.end - 1) & -sizeof(uint64_t);

	if (early == EARLY_NONE || second_word > last_word)
		return (struct range){ bytes.start, bytes.start };
	if (early == EARLY_FIRST_WORD)
		return (struct range){ bytes.start, second_word };
	return early == EARLY_MIDDLE ? (struct range){ second_word, last_word }
				     : (struct range){ last_word, bytes.end };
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

	if (late.pin && late.is_relaxed && next_write.is_relaxed &&
	    (bytes.end <= late.bytes.start || late.bytes.end <= bytes.start))
		return false;
	late_write_finish(true);
	if (next_write.early == EARLY_ALL || !access.is_remote || access.kind == ACCESS_READ ||
	    !piece.length || piece.length > sizeof(late.data) ||
	    pin_find_damage(piece.pin, bytes, true))
		return false;
	if (access.kind == ACCESS_WRITE)
		memcpy(late.data, access.bytes, piece.length);
	else if (!begin_atomic(piece, access))
		return false;
	late.pin = piece.pin;
	late.bytes = bytes;
	late.landed = early_range(bytes, next_write.early);
	late.is_relaxed = next_write.is_relaxed;
	store(late.landed.start, late.landed.end);
	return true;
}

/* The memory may be shared with a process that goes on. */
__attribute__((destructor(101))) static void land_at_exit(void)
{
	if (!call_is_reentrant())
		late_write_land();
}
