#include "host/gid_table.h"

#include <errno.h>

#include "host/adapter.h"

enum {
	FIRST_OTHER = 4,
	LAST = GID_TABLE_LENGTH - 1,
	FIRST_UNLISTED = UINT8_MAX + 1 - UNLISTED_GID_COUNT,
};

static bool is_same(const struct gid_entry *a, const struct gid_entry *b)
{
	return a->ifindex == b->ifindex && a->is_v1 == b->is_v1 && gid_equal(&a->gid, &b->gid);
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

/*
 * The link-local address that a MAC gives (RFC 4291), which Linux lists even if it is not in use.
 */
static struct gid_entry default_entry(const struct interface *interface)
{
	const uint8_t *mac = interface->mac.ether_addr_octet;

	return (struct gid_entry){ { { 0xfe, 0x80, [8] = mac[0] ^ 2, mac[1], mac[2], 0xff, 0xfe,
				       mac[3], mac[4], mac[5] } },
				   interface->index };
}

/* Returns how many entries the adapter has for these addresses, and puts them in its order. */
static unsigned expand(const struct gid_entry *addresses, unsigned count,
		       const struct interface *interface, struct gid_entry *entries)
{
	struct gid_entry *next = entries;

	if (adapter.kind == ADAPTER_SOFT_ROCE && interface->index)
		*next++ = default_entry(interface);
	for (int is_first_pass = true; is_first_pass >= 0; is_first_pass--) {
		for (const struct gid_entry *one = addresses; one < addresses + count; one++) {
			bool is_roce = adapter.kind == ADAPTER_ROCE;

			if ((is_roce && gid_is_link_local(&one->gid)) != is_first_pass)
				continue;
			if (is_roce)
				*next++ = (struct gid_entry){ one->gid, one->ifindex, true };
			*next++ = *one;
		}
	}
	return next - entries;
}

/* Make the indexes from @first up to @end hold those of @entries that are not elsewhere. */
static bool fill(struct gid_table *table, unsigned first, unsigned end,
		 const struct gid_entry *entries, unsigned count)
{
	bool has_changed = false;

	for (unsigned i = first; i < end; i++)
		if (search(entries, count, &table->listed[i]) < 0)
			has_changed |= put(&table->listed[i], &(struct gid_entry){ 0 });
	for (unsigned i = 0; i < count; i++) {
		while (first < end && (table->listed[first].ifindex || table->users[first]))
			first++;
		if (first < end && search(table->listed, GID_TABLE_LENGTH, &entries[i]) < 0)
			has_changed |= put(&table->listed[first], &entries[i]);
	}
	return has_changed;
}

bool gid_table_update(struct gid_table *table, const struct gid_entry *addresses, unsigned count,
		      const struct interface *interface)
{
	/* Too large for a small stack. The control lock guards it. */
	static struct gid_entry entries[2 * GID_TABLE_LENGTH];
	struct gid_entry main_entry = choose_main(&table->main, addresses, count, interface->index);
	bool has_new_main = put(&table->main, &main_entry);

	if (adapter_is_infiniband())
		return has_new_main;
	if (adapter.kind != ADAPTER_PLAIN)
		return fill(table, 0, GID_TABLE_LENGTH, entries,
			    expand(addresses, count, interface, entries));
	for (unsigned i = 0; i < FIRST_OTHER; i++)
		table->listed[i] = main_entry;
	table->listed[LAST] = main_entry;
	return fill(table, FIRST_OTHER, LAST, addresses, count) || has_new_main;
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
