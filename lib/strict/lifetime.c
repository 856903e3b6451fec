#include "strict/lifetime.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/list.h"
#include "base/postpone.h"
#include "base/reason.h"
#include "base/table.h"

enum { MAX_KEPT = 4096, MAX_TYPES = 16 };

struct record {
	struct table_node by_address;
	struct list in_order; /* in @live or @kept */
	const struct object_type *type;
	void *object;
	pid_t creator;
	bool is_destroyed;
	struct backtrace created, destroyed;
};

static struct {
	struct table by_address;
	struct list live, kept;
	unsigned kept_count;
} records = { .live = LIST_INIT(records.live), .kept = LIST_INIT(records.kept) };

static struct record *find(const void *object)
{
	struct table_node *node = table_find(&records.by_address, (uintptr_t)object);

	return node ? container_of(node, struct record, by_address) : NULL;
}

static void unlink_record(struct record *record)
{
	table_remove(&records.by_address, &record->by_address);
	list_remove(&record->in_order);
	records.kept_count -= record->is_destroyed;
}

void lifetime_record(const struct object_type *type, void *object)
{
	struct record *record = malloc(sizeof(*record));

	if (!record) {
		log_warn("out of memory; --strict will not check a new %s", type->name);
		return;
	}
	*record = (struct record){ .type = type, .object = object, .creator = getpid() };
	backtrace_take(&record->created);
	lock_take(&strict_lock);
	table_insert(&records.by_address, &record->by_address, (uintptr_t)object);
	list_append(&records.live, &record->in_order);
	lock_release(&strict_lock);
}

void lifetime_drop(const void *object)
{
	struct record *record;

	lock_take(&strict_lock);
	record = find(object);
	if (record)
		unlink_record(record);
	lock_release(&strict_lock);
	free(record);
}

bool lifetime_keep(void *object)
{
	struct record *record, *oldest = NULL;
	struct backtrace here;

	backtrace_take(&here);
	lock_take(&strict_lock);
	record = find(object);
	if (record && !record->is_destroyed) {
		record->is_destroyed = true;
		record->destroyed = here;
		list_remove(&record->in_order);
		list_append(&records.kept, &record->in_order);
		if (++records.kept_count > MAX_KEPT) {
			oldest = container_of(records.kept.next, struct record, in_order);
			unlink_record(oldest);
		}
	}
	lock_release(&strict_lock);
	if (oldest)
		oldest->type->free(oldest->object);
	free(oldest);
	return record != NULL;
}

static int report_use(const struct record *record)
{
	const char *name = record->type->name;
	const char *verb = record->type->is_event ? "acknowledged" : "destroyed";

	strict_report(STRICT_USE_AFTER_DESTROY,
		      WITNESSES({ "used at", HERE },
				{ record->type->is_event ? "acknowledged at" : "destroyed at",
				  &record->destroyed },
				{ "created at", &record->created }),
		      "the %s at %p is used after it was %s", name, record->object, verb);
	return refuse(EINVAL, "the %s has been %s", name, verb);
}

int lifetime_look_up(const void *object)
{
	const struct record *record;
	int err;

	/* We are in a signal handler that has interrupted one of these functions. */
	if (lock_is_held(&strict_lock))
		return 0;
	lock_take(&strict_lock);
	record = find(object);
	err = record && record->is_destroyed ? report_use(record) : 0;
	lock_release(&strict_lock);
	return err;
}

const struct backtrace *lifetime_origin(const void *object)
{
	static const struct backtrace unknown;
	const struct record *record;

	lock_take(&strict_lock);
	record = find(object);
	lock_release(&strict_lock);
	return record ? &record->created : &unknown;
}

/* Objects or events that are left at exit, counted by type. */
struct leftovers {
	const struct record *oldest;
	struct {
		const struct object_type *type;
		unsigned count;
	} of[MAX_TYPES];
};

static void add_leftovers(struct leftovers *left, const struct record *record, unsigned count)
{
	size_t i = 0;

	if (!count)
		return;
	if (!left->oldest)
		left->oldest = record;
	while (left->of[i].type && left->of[i].type != record->type)
		i++;
	assert(i + 1 < MAX_TYPES);
	left->of[i].type = record->type;
	left->of[i].count += count;
}

static void warn(enum strict_check check, const struct leftovers *left)
{
	char list[300] = "", heading[64];
	size_t length = 0;

	if (!left->oldest || !strict_has(check))
		return;
	for (size_t i = 0; left->of[i].type && length < sizeof(list); i++) {
		bool is_about = check == STRICT_UNACKED_EVENT && !left->of[i].type->is_event;

		length += snprintf(list + length, sizeof(list) - length, "%s%u %s%s%s",
				   i ? ", " : "", left->of[i].count, left->of[i].type->name,
				   is_about ? " event" : "", left->of[i].count == 1 ? "" : "s");
	}
	snprintf(heading, sizeof(heading), "the first %s was created at", left->oldest->type->name);
	strict_report(check, WITNESSES({ heading, &left->oldest->created }),
		      "not %s before exit: %s", check == STRICT_LEAK ? "destroyed" : "acknowledged",
		      list);
}

/* The priority puts this after the program's destructors. A child inherits no leaks. */
__attribute__((destructor(102))) static void warn_at_exit(void)
{
	struct leftovers objects = { 0 }, events = { 0 };
	pid_t self;

	if (!strict_is_on() || call_is_reentrant())
		return;
	self = getpid();
	lock_take(&strict_lock);
	list_for_each_entry(const struct record, record, &records.live, in_order) {
		const struct object_type *type = record->type;

		if (record->creator != self)
			continue;
		add_leftovers(type->is_event ? &events : &objects, record, 1);
		if (type->count_unacked)
			add_leftovers(&events, record, type->count_unacked(record->object));
	}
	warn(STRICT_LEAK, &objects);
	warn(STRICT_UNACKED_EVENT, &events);
	lock_release(&strict_lock);
}
