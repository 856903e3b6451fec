#include "verbs/numbers.h"

#include "base/random.h"

enum { PER_SLOT = 1 << QPN_INDEX_BITS };

static uint32_t unused_number(struct numbers *numbers, const struct peers *peers)
{
	uint32_t number;

	if (!numbers->table.count && !numbers->cursor)
		numbers->cursor = random_u32();
	do {
		numbers->cursor = (numbers->cursor + 1) % (peers->slot_count * PER_SLOT);
		number = peers_slot(peers, numbers->cursor / PER_SLOT) * PER_SLOT +
			 numbers->cursor % PER_SLOT;
	} while (table_find(&numbers->table, number));
	return number;
}

int numbers_add(struct numbers *numbers, struct fabric_shard *shard, struct table_node *node)
{
	int err = 0;

	/* Some numbers are kept free, so that the search for one stays short. */
	while (!err &&
	       numbers->table.count >= (size_t)shard->peers.slot_count * (PER_SLOT - PER_SLOT / 8))
		err = fabric_claim_slot(shard);
	if (!err)
		table_insert(&numbers->table, node, unused_number(numbers, &shard->peers));
	return err;
}

bool number_is_foreign(const struct fabric *fabric, uint32_t number)
{
	return slot_is_valid(slot_of_qpn(number)) && !fabric->slot_owners[slot_of_qpn(number)];
}
