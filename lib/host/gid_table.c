#include "host/gid_table.h"

#include <errno.h>

enum {
	FIRST_OTHER = 4,
	LAST = GID_TABLE_LENGTH - 1,
	FIRST_UNLISTED = UINT8_MAX + 1 - UNLISTED_GID_COUNT,
};

static bool is_same(const struct gid_entry *a, const struct gid_entry *b)
{
	return a->ifindex == b->ifindex && gid_equal(&a->gid, &b->gid);
}

static int search(const struct gid_entry *entries, unsigned count, const struct gid_entry *wanted)
{
	for (unsigned i = 0; i < count; i++)
		if (is_same(&entries[i], wanted))
			return (int)i;
	return -ENOENT;
}

/* The main address stays until it is deleted, or an address of a better rank appears. */
static struct gid_entry choose_main(const struct gid_entry *current,
				    const struct gid_entry *entries, unsigned count,
				    unsigned ifindex)
{
	struct gid_entry best = { 0 };

	if (current->ifindex == ifindex && search(entries, count, current) >= 0)
		best = *current;
	for (unsigned i = 0; i < count; i++)
		if (entries[i].ifindex == ifindex &&
		    (!best.ifindex || address_rank(&entries[i].gid) < address_rank(&best.gid)))
			best = entries[i];
	return best;
}

static bool put(struct gid_entry *place, const struct gid_entry *entry)
{
	bool is_change = !is_same(place, entry);

	*place = *entry;
	return is_change;
}

bool gid_table_update(struct gid_table *table, const struct gid_entry *entries, unsigned count,
		      unsigned main_ifindex)
{
	static const struct gid_entry empty;
	struct gid_entry main_entry = choose_main(table->listed, entries, count, main_ifindex);
	struct gid_entry *others = &table->listed[FIRST_OTHER];
	bool has_changed = put(&table->listed[LAST], &main_entry);

	for (unsigned i = 0; i < FIRST_OTHER; i++)
		table->listed[i] = main_entry;
	for (unsigned i = 0; i < LAST - FIRST_OTHER; i++)
		if (others[i].ifindex && search(entries, count, &others[i]) < 0)
			has_changed |= put(&others[i], &empty);
	for (unsigned i = 0; i < count; i++) {
		int vacant = search(others, LAST - FIRST_OTHER, &empty);

		if (vacant >= 0 && search(table->listed, GID_TABLE_LENGTH, &entries[i]) < 0)
			has_changed |= put(&others[vacant], &entries[i]);
	}
	return has_changed;
}

int gid_table_read(const struct gid_table *table, unsigned index, struct gid_entry *entry)
{
	if (index < GID_TABLE_LENGTH) {
		*entry = table->listed[index];
		return entry->ifindex ? 0 : -ENODATA;
	}
	if (index < FIRST_UNLISTED || index > UINT8_MAX)
		return -EINVAL;
	*entry = table->unlisted[index - FIRST_UNLISTED];
	return entry->ifindex ? 0 : -EINVAL;
}

uint8_t gid_table_index(struct gid_table *table, const struct gid_entry *entry)
{
	int index = search(table->listed, GID_TABLE_LENGTH, entry);

	if (index >= 0)
		return index;
	index = search(table->unlisted, UNLISTED_GID_COUNT, entry);
	if (index < 0) {
		index = (int)(table->next_unlisted++ % UNLISTED_GID_COUNT);
		table->unlisted[index] = *entry;
	}
	return FIRST_UNLISTED + index;
}
