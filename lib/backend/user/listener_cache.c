#include "backend/user/listener_cache.h"

#include <stdlib.h>

#include "backend/user/port_names.h"
#include "base/sys.h"
#include "shm/peers.h"
#include "wire/path.h"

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

/* The most recently used is last. */
static struct list entries = LIST_INIT(entries);
static unsigned entry_count;

static void forget(struct entry *entry)
{
	while (list_pop(&entry->queries))
		continue;
	watch_close(entry->watch);
	list_remove(&entry->node);
	entry_count--;
	free(entry);
}

static void forget_all(struct task *hook)
{
	list_for_each(node, &entries)
		forget(container_of(node, struct entry, node));
}

/* A holder that hangs up instead of answering has just let go of the name. */
static void read_answer(void *owner)
{
	struct entry *entry = owner;
	int size = sys(recvfrom, entry->fd, &entry->answer, sizeof(entry->answer), 0, NULL, NULL);
	int slot = -ECONNREFUSED;

	if (size == -EAGAIN)
		return;
	if (size == sizeof(entry->answer) && slot_is_process(entry->answer.slot) &&
	    peers_dial(entry->answer.slot))
		slot = (int)entry->answer.slot;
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
	static struct task fork_hook = { .run = forget_all };
	struct entry *entry = calloc(1, sizeof(*entry));
	int fd = entry ? port_name_call(destination, &entry->is_match) : -ENOMEM;

	if (fd < 0 || !(entry->watch = watch_open(fd, read_answer, entry))) {
		free(entry);
		return fd < 0 ? fd : -ENOMEM;
	}
	entry->fd = fd;
	entry->destination = *destination;
	list_init(&entry->queries);
	entry_count++;
	engine_on_fork(&fork_hook);
	*new = entry;
	return 0;
}

static struct entry *search(const struct destination *destination)
{
	for (struct list *node = entries.prev; node != &entries; node = node->prev) {
		struct entry *entry = container_of(node, struct entry, node);

		if (memcmp(&entry->destination, destination, sizeof(*destination)) == 0)
			return entry;
	}
	return NULL;
}

static void trim(void)
{
	list_for_each(node, &entries) {
		struct entry *entry = container_of(node, struct entry, node);

		if (entry_count <= MAX_REMEMBERED)
			return;
		if (list_is_empty(&entry->queries))
			forget(entry);
	}
}

/* An open question to the wrong holder is not joined: the right one may have appeared since. */
static bool is_good(const struct entry *entry)
{
	return entry->watch ? entry->is_match
			    : peers_is_in_epoch(entry->answer.slot, entry->answer.epoch);
}

int listener_find(const struct destination *destination, struct listener_query *query)
{
	struct entry *entry = search(destination);

	if (!entry || !is_good(entry)) {
		int err;

		if (entry && !entry->watch)
			forget(entry);
		trim();
		err = ask(destination, &entry);
		if (err)
			return err;
	}
	list_remove(&entry->node);
	list_append(&entries, &entry->node);
	if (!entry->watch)
		return (int)entry->answer.slot;
	list_append(&entry->queries, &query->node);
	return -EINPROGRESS;
}
