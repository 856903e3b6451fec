#include "memory/extent.h"

#include <errno.h>
#include <sys/mman.h>

#include "memory/machine.h"
#include "memory/pool.h"

static struct intervals tree; /* of the extents that have pages */
static struct pool pool = { sizeof(struct extent) };
static struct list frozen_pins = LIST_INIT(frozen_pins);
static unsigned generation; /* how often extents_abandon_if_torn() has started afresh */

static bool has_pages(const struct extent *extent)
{
	return extent->state == EXTENT_MAPPED || extent->state == EXTENT_SET_ASIDE;
}

static void enter_tree(struct extent *extent)
{
	if (has_pages(extent))
		intervals_insert(&tree, &extent->now);
}

static void leave_tree(struct extent *extent)
{
	if (has_pages(extent))
		intervals_remove(&tree, &extent->now);
}

static void set_end(struct extent *extent, uintptr_t end)
{
	leave_tree(extent);
	extent->now.end = end;
	enter_tree(extent);
}

static void discard(struct extent *extent)
{
	leave_tree(extent);
	list_remove(&extent->in_pin);
	pool_give_back(&pool, extent);
}

struct extent *extents_next(const struct extent *after, struct range range)
{
	struct interval *next =
		intervals_next(&tree, after ? &after->now : NULL, range.start, range.end);

	assert(lock_is_held(&pins_lock));
	return next ? container_of(next, struct extent, now) : NULL;
}

/* Adding and removing pins */

int extents_add(struct pin *pin, struct range bytes)
{
	struct extent *extent = pool_take(&pool);

	if (!extent)
		return -ENOMEM;
	*extent = (struct extent){ .now = { bytes.start, bytes.end },
				   .registered_at = bytes.start,
				   .rights = pin->rights,
				   .pin = pin };
	pin->generation = generation;
	list_append(&pin->extents, &extent->in_pin);
	enter_tree(extent);
	return 0;
}

static void unmap_unused(struct range pages)
{
	while (pages.start < pages.end) {
		const struct extent *user = extents_next(NULL, pages);
		uintptr_t unused_end = user ? page_down(user->now.start) : pages.end;

		if (unused_end > pages.start)
			kernel(munmap, pages.start, unused_end - pages.start);
		pages.start = user ? page_up(user->now.end) : pages.end;
	}
}

void extents_remove(struct pin *pin)
{
	if (pin->generation != generation)
		return;
	list_for_each_entry(struct extent, extent, &pin->extents, in_pin) {
		struct range pages = pages_of(extent->now.start, extent_length(extent));
		bool is_ours = extent->state == EXTENT_SET_ASIDE;

		discard(extent);
		if (is_ours)
			unmap_unused(pages);
	}
}

void extents_abandon_if_torn(void)
{
	if (list_is_empty(&frozen_pins))
		return;
	tree.root = pool.first_free = NULL;
	list_init(&frozen_pins);
	generation++;
}

/* Freezing */

static void give_up(struct extent *extent, enum extent_state state, const char *release)
{
	leave_tree(extent);
	extent->state = state;
	extent->release = release;
}

static void split(struct extent *head, uintptr_t address)
{
	struct extent *tail = pool_take(&pool);

	if (!tail) {
		give_up(head, EXTENT_UNKNOWN, "changed when no memory was left to record it");
		return;
	}
	*tail = *head;
	tail->registered_at += address - head->now.start;
	tail->now.start = address;
	list_insert_after(&head->in_pin, &tail->in_pin);
	enter_tree(tail);
	set_end(head, address);
}

/* An empty range overlaps the extents that have bytes on both sides of it. */
static void split_all(uintptr_t address)
{
	for (struct extent *each; (each = extents_next(NULL, (struct range){ address, address }));)
		split(each, address);
}

void extents_freeze(struct range range)
{
	for (struct extent *each = NULL; (each = extents_next(each, range));) {
		if (list_is_linked(&each->pin->in_frozen))
			continue;
		list_append(&frozen_pins, &each->pin->in_frozen);
		pin_require_lock(each->pin);
	}
	split_all(range.start);
	split_all(range.end);
}

void extents_move(struct range range, uintptr_t to, enum extent_state state, const char *release)
{
	assert(to >= range.end || to + (range.end - range.start) <= range.start);
	for (struct extent *each; (each = extents_next(NULL, range));) {
		leave_tree(each);
		each->now.start += to - range.start;
		each->now.end += to - range.start;
		each->state = state;
		each->release = release;
		if (state == EXTENT_MAPPED && each->now.start == each->registered_at)
			each->release = NULL;
		enter_tree(each);
	}
}

void extents_lose(struct range range, const char *release)
{
	for (struct extent *each; (each = extents_next(NULL, range));)
		give_up(each, EXTENT_LOST, release);
}

void extents_protect(struct range range, int rights)
{
	for (struct extent *each = NULL; (each = extents_next(each, range));)
		each->rights = rights;
}

/* Thawing */

static bool has_pin_rights(const struct extent *extent)
{
	return (extent->rights & extent->pin->rights) == extent->pin->rights;
}

static bool can_join(const struct extent *a, const struct extent *b)
{
	return a->now.end == b->now.start && a->state == b->state && a->release == b->release &&
	       a->rights == b->rights;
}

static void thaw(struct pin *pin)
{
	struct extent *previous = NULL;
	bool is_intact = true;

	list_for_each_entry(struct extent, extent, &pin->extents, in_pin) {
		is_intact &= !extent->release && has_pin_rights(extent);
		if (previous && can_join(previous, extent)) {
			set_end(previous, extent->now.end);
			discard(extent);
		} else {
			previous = extent;
		}
	}
	if (is_intact && !pin->is_observed)
		pin->needs_lock = false;
}

void extents_thaw(void)
{
	list_for_each_entry(struct pin, pin, &frozen_pins, in_frozen) {
		thaw(pin);
		list_remove(&pin->in_frozen);
	}
}
