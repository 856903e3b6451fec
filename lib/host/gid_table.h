/*
 * An Ethernet port's GID table. The adapters roce and soft-roce fill it from the start, as Linux
 * does. The plain adapter puts the main address, which other hosts can reach, wherever programs
 * tend to look:
 *
 *   0 to 3       the main address
 *   4 to 126     the other addresses
 *   127          the main address
 *
 * An address vector names its source by index, even if that is loopback, which no program should
 * choose by accident. Such an address gets an unlisted entry when the CM or a datagram needs one.
 * Those have the indexes from 192 up, beyond the length that the port reports, and are reused in
 * turn.
 */
#pragma once

#include "host/interfaces.h"

enum {
	GID_TABLE_LENGTH = 128,
	GID_INDEX_NONE = GID_TABLE_LENGTH, /* is never valid */
	UNLISTED_GID_COUNT = 64,
};

struct gid_entry {
	union ibv_gid gid;
	unsigned ifindex; /* 0 in an empty entry */
	bool is_v1;
};

struct gid_table {
	struct gid_entry main;
	struct gid_entry listed[GID_TABLE_LENGTH];
	unsigned users[GID_TABLE_LENGTH];
	struct gid_entry unlisted[UNLISTED_GID_COUNT];
	unsigned next_unlisted;
};

/*
 * List the @count @addresses and nothing else. Each keeps its index for as long as it is listed.
 * The main address is the best on @interface. Returns whether anything changed.
 */
bool gid_table_update(struct gid_table *table, const struct gid_entry *addresses, unsigned count,
		      const struct interface *interface);

/* Returns -ENODATA for an empty entry, and -EINVAL for an index outside the table. */
int gid_table_read(const struct gid_table *table, unsigned index, struct gid_entry *entry);

/* The lowest index of @entry. If it has none, it becomes an unlisted entry. */
uint8_t gid_table_index(struct gid_table *table, const struct gid_entry *entry);

/* While a QP or an address handle uses an index, no address that arrives is put there. */
static inline void gid_table_add_users(struct gid_table *table, unsigned index, int count)
{
	if (index < GID_TABLE_LENGTH)
		table->users[index] += count;
}
