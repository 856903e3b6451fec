#include "backend/user/listener_cache.h"

#include <stdlib.h>

#include "backend/user/port_names.h"
#include "base/descriptor.h"
#include "base/log.h"
#include "carrier/shm/shm.h"
#include "runtime/process.h"

enum { MAX_REMEMBERED = 256 };

struct entry {
	struct list node;
	struct destination destination;
	struct port_answer answer;
	bool is_match; /* otherwise the answer is not worth keeping */

	/* While the question is out. */
	struct watch *watch;
	int fd;
	struct list queries;
};

static struct list entries = LIST_INIT(entries); /* the most recently used is last */
static unsigned entry_count;

static void forget(struct entry *entry)
{
	list_clear(&entry->queries);
	watch_close(entry->watch);
	list_remove(&entry->node);
	entry_count--;
	free(entry);
}

void listener_cache_clear(void)
{
	list_for_each_entry(struct entry, entry, &entries, node)
		forget(entry);
}

/* Returns the slot or -errno. A holder that hangs up without answering has just let go. */
static int reach_holder(const struct entry *entry, int size)
{
	const struct port_answer *answer = &entry->answer;
	uint32_t format = port_own_format();
	int err;

	if (size != sizeof(*answer) || !slot_is_valid(answer->slot))
		return -ECONNREFUSED;
	if (answer->link_format == (format ^ PORT_ON_REAL_DEVICE)) {
		log_warn("the listener on port %u uses %s; on one host, both ends need the same",
			 service_id_port(entry->destination.service_id),
			 format & PORT_ON_REAL_DEVICE ? "the software device" : "a real device");
		return -EPROTONOSUPPORT;
	}
	if (answer->link_format != format) {
		log_warn("the listener on port %u runs another release of urcm, whose link format "
			 "differs; use one release for both",
			 service_id_port(entry->destination.service_id));
		return -EPROTONOSUPPORT;
	}
	err = shm_reach(answer->slot);
	return err ? err : (int)answer->slot;
}

static void read_answer(void *owner)
{
	struct entry *entry = owner;
	int size = sys(recvfrom, entry->fd, &entry->answer, sizeof(entry->answer), 0, NULL, NULL);
	int slot;

	if (size == -EAGAIN)
		return;
	slot = reach_holder(entry, size);
	watch_close(entry->watch);
	entry->watch = NULL;
	for (struct list *node; (node = list_pop(&entry->queries));) {
		struct listener_query *query = container_of(node, struct listener_query, node);

		query->done(query, slot);
	}
	if (slot < 0 || !entry->is_match)
		forget(entry);
}

static int ask(const struct destination *destination, struct entry **new)
{
	struct entry *entry = calloc(1, sizeof(*entry));
	int fd = entry ? process_check_namespace() : -ENOMEM;

	if (!fd)
		fd = descriptor_adopt(port_name_call(destination, &entry->is_match));
	if (fd < 0 || !(entry->watch = watch_open(control_shard, fd, read_answer, entry))) {
		free(entry);
		return fd < 0 ? fd : -ENOMEM;
	}
	entry->fd = fd;
	entry->destination = *destination;
	list_init(&entry->queries);
	list_append(&entries, &entry->node);
	entry_count++;
	*new = entry;
	return 0;
}

/* The entry that is found moves to the end of the list, where it is trimmed last. */
static struct entry *search(const struct destination *destination)
{
	for (struct list *node = entries.prev; node != &entries; node = node->prev) {
		struct entry *entry = container_of(node, struct entry, node);

		if (memcmp(&entry->destination, destination, sizeof(*destination)) == 0) {
			list_remove(node);
			list_append(&entries, node);
			return entry;
		}
	}
	return NULL;
}

static void trim(void)
{
	list_for_each_entry(struct entry, entry, &entries, node) {
		if (entry_count <= MAX_REMEMBERED)
			return;
		if (list_is_empty(&entry->queries))
			forget(entry);
	}
}

/*
 * A pending query is reused only if its holder matches the destination. Otherwise a matching
 * listener may have appeared since it began.
 */
static bool is_good(const struct entry *entry)
{
	return entry->watch ? entry->is_match
			    : shm_is_in_epoch(entry->answer.slot, entry->answer.epoch);
}

int listener_find(const struct destination *destination, struct listener_query *query)
{
	struct entry *entry = search(destination);

	if (!entry || !is_good(entry)) {
		struct entry *stale = entry && !entry->watch ? entry : NULL;
		int err = ask(destination, &entry);

		if (stale)
			forget(stale);
		if (err)
			return err;
	}
	if (!entry->watch)
		return (int)entry->answer.slot;
	list_append(&entry->queries, &query->node);
	trim();
	return -EINPROGRESS;
}
