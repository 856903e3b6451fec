#include "device/numbers.h"

#include "base/random.h"
#include "device/objects.h"
#include "shm/peers.h"

enum { PER_SLOT = 1 << QPN_INDEX_BITS };

static uint32_t unused_number(struct numbers *numbers)
{
	uint32_t number;

	if (!numbers->table.count && !numbers->cursor)
		numbers->cursor = random_u32();
	do {
		numbers->cursor = (numbers->cursor + 1) % (peers_slot_count() * PER_SLOT);
		number = peers_slot(numbers->cursor / PER_SLOT) * PER_SLOT +
			 numbers->cursor % PER_SLOT;
	} while (table_find(&numbers->table, number));
	return number;
}

int numbers_add(struct numbers *numbers, struct table_node *node)
{
	size_t count = numbers->table.count;
	int err = count < MAX_OBJECTS ? fabric_start() : -ENOMEM;

	/* Some numbers are kept free, so that the search for one stays short. */
	while (!err && count >= (size_t)peers_slot_count() * (PER_SLOT - PER_SLOT / 8))
		err = peers_claim_slot();
	if (!err)
		table_insert(&numbers->table, node, unused_number(numbers));
	return err;
}

bool number_is_foreign(uint32_t number)
{
	return slot_is_process(slot_of_qpn(number)) &&
	       !(peers_slot_count() && peers_holds(peers_slot(0), slot_of_qpn(number)));
}
