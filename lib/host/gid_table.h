/*
 * A port's GID table. Programs choose a GID by index 0, 1 or 3, or take the first or last valid
 * entry, so all of those hold the main address, which other hosts can reach:
 *
 *   0 to 3       the main address
 *   4 to 126     the other addresses; each keeps its index for as long as it is listed
 *   127          the main address
 *   192 to 255   unlisted entries
 *
 * An address vector names its source by index, even if that is loopback, which no program should
 * choose by accident. Such an address gets an unlisted entry when the CM or a datagram needs one.
 * Those lie beyond the length that the port reports, and are reused in turn.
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
};

struct gid_table {
	struct gid_entry listed[GID_TABLE_LENGTH];
	struct gid_entry unlisted[UNLISTED_GID_COUNT];
	unsigned next_unlisted;
};

/*
 * List the @count @entries and nothing else. The main address is the best on @main_ifindex.
 * Returns whether anything changed.
 */
bool gid_table_update(struct gid_table *table, const struct gid_entry *entries, unsigned count,
		      unsigned main_ifindex);

/* Returns -ENODATA for an empty entry, and -EINVAL for an index outside the table. */
int gid_table_read(const struct gid_table *table, unsigned index, struct gid_entry *entry);

/* The lowest index of @entry. If it has none, it becomes an unlisted entry. */
uint8_t gid_table_index(struct gid_table *table, const struct gid_entry *entry);
