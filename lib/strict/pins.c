#include "strict/pins.h"

#include <stdio.h>
#include <stdlib.h>

#include "host/adapter.h"
#include "strict/frees.h"
#include "strict/late_write.h"
#include "strict/loans.h"
#include "strict/refusal.h"
#include "strict/report.h"

enum { WRITES_REMEMBERED = 4096 };

struct strict_pin {
	struct pin pin;
	struct range pages;
	unsigned generation;
	struct backtrace registered;
};

#define strict_pin(pin_) container_of(pin_, struct strict_pin, pin)

/* This grows in a forked child. A pin with an older value was registered by the parent. */
static atomic_uint generation;

/* What counts against the limit on locked memory. */
static _Atomic uint64_t locked_bytes;

/* The device's latest writes. Guarded by pins_lock. */
static struct {
	uint64_t count;
	struct range ranges[WRITES_REMEMBERED];
} writes;

/* Checking a key's use */

static void report_use(enum strict_check check, const struct pin *pin, uint32_t key,
		       struct range bytes, unsigned access, const char *fault)
{
	strict_report(check,
		      WITNESSES({ "registered at", &strict_pin(pin)->registered },
				{ "noticed during", HERE }),
		      "%s to %s %zu bytes at %p with key %#x, but %s",
		      access & ACCESS_REMOTE ? "a peer wants" : "a work request is",
		      access & ACCESS_WRITING ? "write" : "read", (size_t)(bytes.end - bytes.start),
		      (void *)bytes.start, key, fault);
}

/* Parent and child have the same pages only in a shared mapping. */
static bool is_parents(const struct pin *pin, struct range bytes)
{
	struct mapping mapping;

	return strict_pin(pin)->generation != generation && !mapping_find(bytes.start, &mapping) &&
	       !mapping.is_shared;
}

static bool admits(const struct pin *pin, uint32_t key, struct range bytes, unsigned access)
{
	const char *damage;
	char fault[100];

	if (strict_has(STRICT_FORKED_REGION) && is_parents(pin, bytes))
		report_use(STRICT_FORKED_REGION, pin, key, bytes, access,
			   "the region was registered before a fork, and an adapter would use the "
			   "parent's pages");
	if (!strict_has(STRICT_STALE_MEMORY))
		return true;
	lock_take(&pins_lock);
	damage = pin_find_damage(pin, bytes, access & ACCESS_WRITING);
	lock_release(&pins_lock);
	if (!damage)
		return true;
	snprintf(fault, sizeof(fault), "that memory was %s while it was registered", damage);
	report_use(STRICT_STALE_MEMORY, pin, key, bytes, access, fault);
	return because(false, "the memory of key %#x was %s", key, damage);
}

/* Accessing memory */

static struct range range_of(const struct piece *piece)
{
	return (struct range){ piece->start, piece->start + piece->length };
}

/* Posted buffers do not overlap a lent one, so any local write to that is its own request's. */
static bool is_for_borrower(const struct access *access)
{
	return access->kind == ACCESS_WRITE && !access->is_remote;
}

HOT static bool intercept(const struct piece *piece, const struct access *access)
{
	if (is_for_borrower(access))
		loans_inspect(range_of(piece));
	else
		loans_return(NULL, range_of(piece));
	return late_write_intercept(*piece, *access);
}

static void has_written(const struct piece *piece, const struct access *access)
{
	writes.ranges[writes.count++ % WRITES_REMEMBERED] = range_of(piece);
	if (is_for_borrower(access))
		loans_take_written(range_of(piece));
}

static void will_go(const struct pin *pin)
{
	late_write_finish(true);
	loans_return(pin, strict_pin(pin)->pages);
}

uint64_t strict_write_count(void)
{
	uint64_t count;

	lock_take(&pins_lock);
	count = writes.count;
	lock_release(&pins_lock);
	return count;
}

static bool overlaps(const struct span *span, struct range bytes)
{
	for (const struct piece *piece = span->pieces; piece < span->pieces + span->count; piece++)
		if (piece->start < bytes.end && bytes.start < piece->start + piece->length)
			return true;
	return false;
}

bool strict_has_written(const struct span *span, uint64_t since)
{
	bool has_written;

	lock_take(&pins_lock);
	has_written = writes.count - since > WRITES_REMEMBERED;
	for (; !has_written && since < writes.count; since++)
		has_written = overlaps(span, writes.ranges[since % WRITES_REMEMBERED]);
	lock_release(&pins_lock);
	return has_written;
}

/* Registering memory */

/* The limit holds without --strict too, unless that has turned it off by name. */
static bool has_memlock_limit(void)
{
	return adapter.limits[LIMIT_MEMLOCK] != UINT64_MAX &&
	       (strict_has(STRICT_MEMLOCK) || !strict_has_checks());
}

bool strict_wants_pins(void)
{
	return strict_is_on() || has_memlock_limit();
}

/* As on Linux, whole pages count, and a page that is in two regions counts twice. */
static int count_as_locked(uint64_t bytes)
{
	uint64_t limit = adapter.limits[LIMIT_MEMLOCK],
		 before = atomic_fetch_add(&locked_bytes, bytes);

	if (before + bytes <= limit || !has_memlock_limit())
		return 0;
	locked_bytes -= bytes;
	if (!limit)
		return strict_refuse(STRICT_MEMLOCK, EPERM, "the limit on locked memory is 0");
	return strict_refuse(
		STRICT_MEMLOCK, ENOMEM,
		"pinning %ju bytes on top of %ju would exceed the limit on locked memory, "
		"which is %ju bytes",
		(uintmax_t)bytes, (uintmax_t)before, (uintmax_t)limit);
}

int strict_create_pin(const struct pin *model, struct range pages, struct pin **pin)
{
	static const struct pin_checks checks = { admits, intercept, has_written, will_go };
	struct strict_pin *ours = malloc(sizeof(*ours));
	int err = ours ? count_as_locked(pages.end - pages.start) : -ENOMEM;

	if (err) {
		free(ours);
		return err;
	}
	*ours = (struct strict_pin){ *model, pages, generation };
	ours->pin.checks = &checks;
	backtrace_take(&ours->registered);
	if (strict_has(STRICT_POSTED_BUFFER))
		frees_watch();
	*pin = &ours->pin;
	return 0;
}

void strict_free_pin(struct pin *pin)
{
	struct strict_pin *ours = strict_pin(pin);

	if (ours->generation == generation)
		locked_bytes -= ours->pages.end - ours->pages.start;
	free(ours);
}

void strict_disown_pins(void)
{
	lock_take(&pins_lock);
	generation++;
	locked_bytes = 0;
	late_write_finish(false);
	loans_abandon();
	lock_release(&pins_lock);
}
