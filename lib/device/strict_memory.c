/*
 * An adapter pins a region's pages, and goes on using them whatever the program maps at that
 * address later. We use the address, so before each access we check that it still has those pages.
 *
 * To recognise them, registration marks the range with mlock2(MLOCK_ONFAULT), which makes nothing
 * resident. A new mapping does not inherit the mark, and msync(MS_INVALIDATE) tests for it.
 */
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "base/checkers.h"
#include "base/sys.h"
#include "device/internal.h"
#include "device/mapping.h"

enum {
	/* A mark can split a mapping in three, and Linux allows a process 65,530 mappings. */
	MAX_MARKED = 8192,
	WRITES_REMEMBERED = 4096,
};

struct range {
	uintptr_t start, end;
};

struct pin {
	struct list in_marked; /* if it has marked its pages */
	struct range pages;
	struct range replaced; /* pages that were not these any more when they were marked anew */
	pid_t process;
	struct backtrace registered;
};

/* Guarded by strict_lock. */
static struct {
	pid_t process;
	struct list marked;
	unsigned marked_count;
	uint64_t pinned_bytes;
	bool program_locks_memory; /* so we never unlock any */
	bool has_warned;
	uint64_t write_count;
	struct range writes[WRITES_REMEMBERED];
} state = { .marked = LIST_INIT(state.marked) };

static struct range pages_of(uintptr_t start, size_t length)
{
	uintptr_t page = getpagesize();

	return (struct range){ start - start % page,
			       length ? roundup(start + length, page) : start - start % page };
}

static bool overlap(struct range a, struct range b)
{
	return MAX(a.start, b.start) < MIN(a.end, b.end);
}

/* A forked child inherits neither pins nor marks. */
static void lock_pins(void)
{
	lock_take(&strict_lock);
	if (state.process == getpid())
		return;
	state.process = getpid();
	state.pinned_bytes = state.marked_count = 0;
	while (list_pop(&state.marked))
		continue;
}

/* Marks */

static bool has_any_mark(struct range pages)
{
	return sys(msync, pages.start, pages.end - pages.start, MS_INVALIDATE) == -EBUSY;
}

/* The smallest range that has all of the unmarked ones among @pages. It may be empty. */
static struct range find_unmarked(struct range pages)
{
	struct range unmarked = { UINTPTR_MAX, 0 };

	for (uintptr_t page = pages.start; page < pages.end; page += getpagesize())
		if (!has_any_mark((struct range){ page, page + getpagesize() }))
			unmarked =
				(struct range){ MIN(unmarked.start, page), page + getpagesize() };
	return unmarked;
}

/* Call @visit for each part of @pages that no pin in the list has marked. */
static void visit_gaps(struct range pages, void (*visit)(struct range gap))
{
	while (pages.start < pages.end) {
		uintptr_t covered_to = pages.start, gap_end = pages.end;

		list_for_each(node, &state.marked) {
			struct range other = container_of(node, struct pin, in_marked)->pages;

			if (other.start <= pages.start)
				covered_to = MAX(covered_to, other.end);
			else
				gap_end = MIN(gap_end, other.start);
		}
		if (covered_to == pages.start)
			visit((struct range){ pages.start, covered_to = gap_end });
		pages.start = covered_to;
	}
}

static void notice_program_lock(struct range gap)
{
	state.program_locks_memory |= has_any_mark(gap);
}

static void unmark(struct range gap)
{
	if (!state.program_locks_memory)
		sys(munlock, gap.start, gap.end - gap.start);
}

/* Marking @pages will hide that older regions have lost them, so write that down first. */
static void notice_replaced(struct range pages)
{
	struct range unmarked = find_unmarked(pages);

	list_for_each(node, &state.marked) {
		struct pin *old = container_of(node, struct pin, in_marked);
		struct range lost;

		if (!overlap(old->pages, unmarked))
			continue;
		lost = find_unmarked((struct range){ MAX(old->pages.start, unmarked.start),
						     MIN(old->pages.end, unmarked.end) });
		old->replaced = (struct range){ MIN(old->replaced.start, lost.start),
						MAX(old->replaced.end, lost.end) };
	}
}

static void mark(struct pin *pin)
{
	struct range pages = pin->pages;

	notice_replaced(pages);
	visit_gaps(pages, notice_program_lock);
	if (state.marked_count < MAX_MARKED &&
	    !sys(mlock2, pages.start, pages.end - pages.start, MLOCK_ONFAULT) &&
	    !find_unmarked(pages).end) {
		list_append(&state.marked, &pin->in_marked);
		state.marked_count++;
		return;
	}
	visit_gaps(pages, unmark);
	if (!state.has_warned)
		log_warn(
			"--strict cannot mark the region at %p with mlock2, and will not notice if "
			"it is replaced by another mapping",
			(void *)pages.start);
	state.has_warned = true;
}

/* The pager */

/* Returns what the program has done to the range, or NULL if it is intact. */
static const char *find_damage(const struct pin *pin, uintptr_t start, size_t length, bool writes)
{
	struct range pages = pages_of(start, length);

	if (mapping_fault_in(start, length, writes)) {
		if (sys(msync, pages.start, pages.end - pages.start, MS_ASYNC))
			return "unmapped";
		return mapping_fault_in(start, length, false) ? "made inaccessible"
							      : "write-protected";
	}
	if (list_is_linked(&pin->in_marked) &&
	    (overlap(pages, pin->replaced) || find_unmarked(pages).end))
		return "replaced by another mapping";
	return NULL;
}

static bool admits(const struct region *region, uintptr_t start, size_t length, unsigned access)
{
	bool writes = access &
		      (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC);
	const struct pin *pin = (region->parent ? region->parent : region)->pin;
	const char *damage;
	struct backtrace here;

	if (!strict_has(STRICT_STALE_MEMORY))
		return true;
	lock_pins();
	damage = find_damage(pin, start, length, writes);
	if (damage) {
		backtrace_take(&here);
		strict_report(STRICT_STALE_MEMORY,
			      WITNESSES({ "registered at", &pin->registered },
					{ "noticed during", &here }),
			      "%s to %s %zu bytes at %p with key %#x, but that memory was %s while "
			      "it was registered",
			      access & ACCESS_REMOTE ? "a peer wants" : "a work request is",
			      writes ? "write" : "read", length, (void *)start, region->key,
			      damage);
	}
	lock_release(&strict_lock);
	return !damage || because(false, "the memory of key %#x was %s", region->key, damage);
}

static void remember_write(const void *start, size_t length)
{
	state.writes[state.write_count++ % WRITES_REMEMBERED] =
		(struct range){ (uintptr_t)start, (uintptr_t)start + length };
}

static struct span without_pinning(const struct span *span)
{
	struct span plain = *span;

	plain.pager = checkers_are_present() ? &checked_pager : NULL;
	return plain;
}

static bool read_span(const struct span *span, uint8_t *to)
{
	struct span plain = without_pinning(span);

	return span_read(&plain, (struct room){ to });
}

/* The lock is held throughout, so that whoever sees the new bytes also finds the write listed. */
static bool write_span(const struct span *span, const uint8_t *from)
{
	struct span plain = without_pinning(span);
	bool is_written;

	lock_take(&strict_lock);
	for (unsigned i = 0; i < span->count; i++)
		remember_write(span->pieces[i].iov_base, span->pieces[i].iov_len);
	is_written = span_write(&plain, from);
	lock_release(&strict_lock);
	return is_written;
}

static bool prepare_atomic(void *word)
{
	lock_take(&strict_lock);
	remember_write(word, sizeof(uint64_t));
	lock_release(&strict_lock);
	return checked_pager.is_writable(word);
}

static const struct pager pinned_pager = { read_span, write_span, prepare_atomic, admits };

uint64_t strict_write_count(void)
{
	uint64_t count;

	lock_take(&strict_lock);
	count = state.write_count;
	lock_release(&strict_lock);
	return count;
}

bool strict_has_written(const struct span *span, uint64_t since)
{
	bool has_written;

	lock_take(&strict_lock);
	has_written = state.write_count - since > WRITES_REMEMBERED;
	for (; !has_written && since < state.write_count; since++) {
		for (unsigned i = 0; i < span->count; i++) {
			uintptr_t start = (uintptr_t)span->pieces[i].iov_base;

			has_written |=
				overlap(state.writes[since % WRITES_REMEMBERED],
					(struct range){ start, start + span->pieces[i].iov_len });
		}
	}
	lock_release(&strict_lock);
	return has_written;
}

/* Pinning */

/* CAP_IPC_LOCK does not count within a user namespace, so ask the kernel by trying. */
static bool may_exceed(size_t limit)
{
	size_t size = limit + getpagesize();
	void *range =
		mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	bool may;

	if (range == MAP_FAILED)
		return false;
	may = !sys(mlock2, range, size, MLOCK_ONFAULT);
	munmap(range, size);
	return may;
}

/* As on Linux, whole pages count, and a page that is in two regions counts twice. */
static int check_memlock(uint64_t bytes)
{
	struct rlimit limit;

	if (!strict_has(STRICT_MEMLOCK) || getrlimit(RLIMIT_MEMLOCK, &limit) ||
	    state.pinned_bytes + bytes <= limit.rlim_cur || may_exceed(limit.rlim_cur))
		return 0;
	if (!limit.rlim_cur)
		return refuse(EPERM, "RLIMIT_MEMLOCK (ulimit -l) is 0");
	return refuse(ENOMEM,
		      "pinning %ju bytes on top of %ju would exceed RLIMIT_MEMLOCK (ulimit -l), "
		      "which is %ju bytes",
		      (uintmax_t)bytes, (uintmax_t)state.pinned_bytes, (uintmax_t)limit.rlim_cur);
}

int strict_pin(struct region *region)
{
	struct pin *pin = calloc(1, sizeof(*pin));
	int err;

	if (!pin)
		return -ENOMEM;
	pin->pages = pages_of(region->base, region->length);
	pin->replaced.start = UINTPTR_MAX;
	pin->process = getpid();
	backtrace_take(&pin->registered);
	lock_pins();
	err = check_memlock(pin->pages.end - pin->pages.start);
	if (!err)
		state.pinned_bytes += pin->pages.end - pin->pages.start;
	if (!err && region->length && strict_has(STRICT_STALE_MEMORY))
		mark(pin);
	lock_release(&strict_lock);
	if (err) {
		free(pin);
		return err;
	}
	region->pin = pin;
	region->pager = &pinned_pager;
	return 0;
}

void strict_unpin(const struct region *region)
{
	struct pin *pin = region->pin;

	if (!pin)
		return;
	lock_pins();
	if (pin->process == state.process)
		state.pinned_bytes -= pin->pages.end - pin->pages.start;
	if (list_is_linked(&pin->in_marked)) {
		list_remove(&pin->in_marked);
		state.marked_count--;
		visit_gaps(pin->pages, unmark);
	}
	lock_release(&strict_lock);
	free(pin);
}
