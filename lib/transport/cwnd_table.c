#include "transport/cwnd_table.h"

#include <stdlib.h>

struct host_cwnd {
	struct cwnd cwnd;
	struct table_node by_host;
	union ibv_gid host;
	unsigned users;
};

struct cwnd *cwnd_get(struct table *by_host, const union ibv_gid *host)
{
	uint64_t key = gid_hash(host);
	struct host_cwnd *entry;

	table_for_key(node, by_host, key) {
		entry = container_of(node, struct host_cwnd, by_host);
		if (gid_equal(&entry->host, host)) {
			entry->users++;
			return &entry->cwnd;
		}
	}
	entry = malloc(sizeof(*entry));
	if (!entry)
		return NULL;
	*entry = (struct host_cwnd){ .host = *host, .users = 1 };
	cwnd_init(&entry->cwnd);
	table_insert(by_host, &entry->by_host, key);
	return &entry->cwnd;
}

void cwnd_put(struct table *by_host, struct cwnd *cwnd)
{
	struct host_cwnd *entry = cwnd ? container_of(cwnd, struct host_cwnd, cwnd) : NULL;

	if (entry && --entry->users == 0) {
		table_remove(by_host, &entry->by_host);
		free(entry);
	}
}
