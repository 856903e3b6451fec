#include "device/cwnd_table.h"

#include <stdlib.h>

struct host_window {
	struct window window;
	struct table_node by_host;
	union ibv_gid host;
	unsigned users;
};

struct window *cwnd_get(struct table *by_host, const union ibv_gid *host)
{
	uint64_t key = gid_hash(host);
	struct host_window *entry;

	table_for_key(node, by_host, key) {
		entry = container_of(node, struct host_window, by_host);
		if (gid_equal(&entry->host, host)) {
			entry->users++;
			return &entry->window;
		}
	}
	entry = malloc(sizeof(*entry));
	if (!entry)
		return NULL;
	*entry = (struct host_window){ .host = *host, .users = 1 };
	window_init(&entry->window);
	table_insert(by_host, &entry->by_host, key);
	return &entry->window;
}

void cwnd_put(struct table *by_host, struct window *window)
{
	struct host_window *entry =
		window ? container_of(window, struct host_window, window) : NULL;

	if (entry && --entry->users == 0) {
		table_remove(by_host, &entry->by_host);
		free(entry);
	}
}
