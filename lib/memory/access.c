/* Accessing the pages of a pin that may not simply be at their address, under pins_lock. */
#include <fcntl.h>
#include <sys/mman.h>

#include "base/checkers.h"
#include "base/reason.h"
#include "base/sys.h"
#include "memory/extent.h"
#include "memory/machine.h"

/* @word is a constant size of at most 8 bytes, so one store writes the end. */
static ALWAYS_INLINE void write_word_last(uint8_t *to, const uint8_t *from, size_t length,
					  size_t word)
{
	size_t rest = length - word;

	if (rest)
		copy_from_other_core(to, from, rest);
	/* Pairs with the program's acquire after it has seen the last word change. */
	atomic_thread_fence(memory_order_release);
	memcpy(to + rest, from + rest, word);
}

/* The end is the largest aligned word that ends the range. */
void write_end_last(uint8_t *to, const uint8_t *from, size_t length)
{
	uintptr_t end = (uintptr_t)to + length;

	if (likely(length >= 8 && end % 8 == 0))
		write_word_last(to, from, length, 8);
	else if (length >= 4 && end % 4 == 0)
		write_word_last(to, from, length, 4);
	else if (length >= 2 && end % 2 == 0)
		write_word_last(to, from, length, 2);
	else if (length)
		write_word_last(to, from, length, 1);
}

static bool is_atomic(struct access access)
{
	return access.kind != ACCESS_READ && access.kind != ACCESS_WRITE;
}

static int rights_for(bool is_writing)
{
	return is_writing ? PROT_WRITE : PROT_READ;
}

/*
 * A transfer that has a completion stays visible to race checkers, so a program that touches its
 * buffer too early is still reported. A peer's WRITE, READ or atomic has no completion here, and
 * the program orders it by means that no checker can see.
 */
static void apply_for_checkers(struct access access, uintptr_t address, size_t length)
{
	checkers_check_address((void *)address, length, access.kind != ACCESS_READ);
	if (access.is_remote)
		checkers_begin_hiding();
	access.copier = NULL;
	access_apply(access, address, length);
	if (access.is_remote) {
		checkers_end_hiding();
		checkers_forget_accesses((void *)address, length);
	}
	/* An adapter sends uninitialised padding without complaint, and what arrives is data. */
	checkers_mark_defined(access.kind == ACCESS_WRITE ? (void *)address : access.bytes, length);
}

/* Protected pages */

static bool copy_part(int memory, struct access access, uintptr_t address, size_t from, size_t to)
{
	uint64_t position = address + from;
	struct iovec part = { access.bytes + from, to - from };

	/* These two calls take the position as two longs, on any processor. */
	return syscall(access.kind == ACCESS_READ ? SYS_preadv : SYS_pwritev, memory, &part, 1L,
		       (long)position, (long)(position >> 32)) == (long)part.iov_len;
}

/* The kernel ignores the protection of private pages here, as it does for a debugger. */
COLD static bool copy_through_proc(struct access access, uintptr_t address, size_t length)
{
	int memory = sys(openat, AT_FDCWD, "/proc/thread-self/mem", O_RDWR | O_CLOEXEC);
	size_t last_word = length - MIN(length, sizeof(uint64_t));
	bool is_done;

	if (memory < 0)
		return false;
	is_done = copy_part(memory, access, address, 0, last_word) &&
		  copy_part(memory, access, address, last_word, length);
	sys(close, memory);
	return is_done;
}

COLD static bool lift_protection_for(struct access access, uintptr_t address, size_t length,
				     int rights)
{
	struct range pages = pages_of(address, length);
	int needed = PROT_READ | rights_for(access.kind != ACCESS_READ);

	if (kernel(mprotect, pages.start, pages.end - pages.start, rights | needed))
		return false;
	apply_for_checkers(access, address, length);
	kernel(mprotect, pages.start, pages.end - pages.start, rights);
	return true;
}

/* Extents */

static struct range overlap(const struct extent *extent, struct range bytes)
{
	return (struct range){ MAX(bytes.start, extent->registered_at),
			       MIN(bytes.end, extent->registered_at + extent_length(extent)) };
}

static const char *damage_to(const struct extent *extent, bool for_writing)
{
	if (extent->release || extent->rights & rights_for(for_writing))
		return extent->release;
	return extent->rights & PROT_READ ? "write-protected" : "made inaccessible";
}

const char *pin_find_damage(const struct pin *pin, struct range bytes, bool for_writing)
{
	assert(lock_is_held(&pins_lock));
	list_for_each_entry(const struct extent, extent, &pin->extents, in_pin) {
		struct range part = overlap(extent, bytes);

		if (part.start < part.end && damage_to(extent, for_writing))
			return damage_to(extent, for_writing);
	}
	return NULL;
}

static bool access_extent(const struct extent *extent, struct range part, struct access access)
{
	uintptr_t address = extent->now.start + (part.start - extent->registered_at);
	size_t length = part.end - part.start;

	if (extent->state == EXTENT_UNKNOWN || (is_atomic(access) && length != sizeof(uint64_t)))
		return false;
	if (extent->state == EXTENT_LOST)
		return access.kind == ACCESS_WRITE;
	if (extent->rights & rights_for(access.kind != ACCESS_READ)) {
		apply_for_checkers(access, address, length);
		return true;
	}
	return (!is_atomic(access) && copy_through_proc(access, address, length)) ||
	       lift_protection_for(access, address, length, extent->rights);
}

/* Sets *@release if the program has released any of the bytes. */
static bool access_extents(const struct pin *pin, struct range bytes, struct access access,
			   const char **release)
{
	list_for_each_entry(const struct extent, extent, &pin->extents, in_pin) {
		struct range part = overlap(extent, bytes);

		if (part.start >= part.end)
			continue;
		if (extent->release)
			*release = extent->release;
		if (!access_extent(extent, part, access))
			return false;
		access.bytes += part.end - part.start;
	}
	return true;
}

/* The program's calls that could take the pages away meanwhile wait for pins_lock. */
COLD static bool access_on_demand(struct piece piece, struct access access)
{
	if (mapping_fault_in(piece.start, piece.length, access.kind != ACCESS_READ))
		return false;
	apply_for_checkers(access, piece.start, piece.length);
	return true;
}

COLD static void warn_once(struct piece piece, const char *release)
{
	static atomic_flag has_warned = ATOMIC_FLAG_INIT;

	if (!atomic_flag_test_and_set(&has_warned))
		log_warn("the registered memory at %p is still in use after it was %s; as on an "
			 "adapter, its region does not reach what has that address now",
			 (void *)piece.start, release);
}

/* The caller has just stored each member, and a wider load would have to wait for those stores. */
HOT NOINLINE bool piece_access_with_lock(const struct piece *wanted, const struct access *asked)
{
	struct piece piece = { wanted->pin, wanted->start, wanted->length };
	struct access access = { asked->kind,	asked->is_remote, asked->bytes,
				 asked->copier, asked->swap_add,  asked->compare };
	struct range bytes = { piece.start, piece.start + piece.length };
	const struct pin *pin = piece.pin;
	const char *release = NULL;
	bool is_done;

	if (pin->is_null) {
		if (access.kind == ACCESS_READ)
			memset(access.bytes, 0, piece.length);
		return true;
	}
	lock_take(&pins_lock);
	if (pin->is_on_demand)
		is_done = access_on_demand(piece, access);
	else
		is_done = (pin->checks && pin->checks->intercept(&piece, &access)) ||
			  access_extents(pin, bytes, access, &release);
	if (pin->checks && access.kind != ACCESS_READ)
		pin->checks->has_written(&piece, &access);
	lock_release(&pins_lock);
	if (release)
		warn_once(piece, release);
	if (is_done)
		return true;
	if (pin->is_on_demand)
		return because(false, "a page of the on-demand region at %p is not %s",
			       (void *)piece.start,
			       access.kind == ACCESS_READ ? "accessible" : "writable");
	return because(false, "the memory at %p was %s while it was registered",
		       (void *)piece.start, release ? release : "made inaccessible");
}
