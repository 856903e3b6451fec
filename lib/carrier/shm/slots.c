#include "carrier/shm/slots.h"

#include <stdlib.h>

#include "base/random.h"
#include "base/sys.h"
#include "runtime/polling.h"

enum { MAX_EXTRA_SLOTS = 512, NUMBERS_PER_SLOT = 1 << QPN_INDEX_BITS };

struct own_slot {
	struct name name;
	uint16_t slot;
};

uint16_t home_slot;
_Atomic uint16_t extra_slot_owners[SLOT_COUNT];

static struct own_slot home;

/* Each data shard's. */
static unsigned extra_counts[SHARD_COUNT];
static struct own_slot *extras[SHARD_COUNT][MAX_EXTRA_SLOTS];

int slot_connect(uint16_t slot)
{
	return name_connect(name_format("slot/%u", slot).text);
}

/* Whoever connects to an extra slot's name is told which shard has it. */
static void tell_owner(struct name *name, int fd)
{
	uint16_t owner = extra_slot_owners[container_of(name, struct own_slot, name)->slot];

	if (owner)
		sys(sendto, fd, &owner, sizeof(owner), MSG_NOSIGNAL, NULL, 0);
	sys(close, fd);
}

/* The search starts at random, so that a restarted process is not taken for the old one. */
static int claim(struct own_slot *own, int (*try_slot)(uint16_t slot))
{
	unsigned first = random_u32() % SLOT_COUNT;
	int err = -EADDRINUSE;

	for (unsigned i = 0; i < SLOT_COUNT && err == -EADDRINUSE; i++) {
		own->slot = (first + i) % SLOT_COUNT;
		if (!slot_is_valid(own->slot) || extra_slot_owners[own->slot])
			continue;
		err = name_hold(&own->name, name_format("slot/%u", own->slot).text, tell_owner);
		if (!err && try_slot && (err = try_slot(own->slot)))
			name_release(&own->name);
	}
	return err == -EADDRINUSE ? -ENOSPC : err;
}

int slots_claim_home(int (*try_slot)(uint16_t slot))
{
	int err = claim(&home, try_slot);

	home_slot = err ? 0 : home.slot;
	return err;
}

static int claim_extra(unsigned index)
{
	struct own_slot *own =
		extra_counts[index] < MAX_EXTRA_SLOTS ? calloc(1, sizeof(*own)) : NULL;
	int err = own ? claim(own, NULL) : -ENOMEM;

	if (err) {
		free(own);
		return err;
	}
	extras[index][extra_counts[index]++] = own;
	atomic_exchange(&extra_slot_owners[own->slot], shard_address(home_slot, index));
	return 0;
}

static uint32_t count_numbers(unsigned index)
{
	return HOME_NUMBERS + extra_counts[index] * NUMBERS_PER_SLOT;
}

static uint32_t number_at(unsigned index, uint32_t place)
{
	if (place < HOME_NUMBERS)
		return home_slot * NUMBERS_PER_SLOT + index * HOME_NUMBERS + place;
	place -= HOME_NUMBERS;
	return extras[index][place / NUMBERS_PER_SLOT]->slot * NUMBERS_PER_SLOT +
	       place % NUMBERS_PER_SLOT;
}

/*
 * The cursor goes round all of the shard's numbers, so that each comes back as late as it can. The
 * home slot's first number is not given out, so that it can stand for the process itself.
 */
int slots_add_number(struct shard *shard, struct table *table, struct table_node *node)
{
	int err = polling_start(shard);
	uint32_t number;

	/* An eighth of the numbers is kept free, so that the search for one stays short. */
	while (!err && table->count >= (size_t)count_numbers(shard->index) / 8 * 7)
		err = claim_extra(shard->index);
	if (err)
		return err;
	if (!shard->qpn_cursor)
		shard->qpn_cursor = random_u32() / 2;
	do
		number = number_at(shard->index, ++shard->qpn_cursor % count_numbers(shard->index));
	while (number == number_at(0, 0) || table_find(table, number));
	table_insert(table, node, number);
	return 0;
}

void slots_forget(uint16_t slot)
{
	for (unsigned i = 0; i < SLOT_COUNT; i++)
		if (slot_of_address(load_relaxed(&extra_slot_owners[i])) == slot)
			atomic_exchange(&extra_slot_owners[i], 0);
}

void slots_release(void)
{
	for (unsigned i = 0; i < SHARD_COUNT; i++) {
		for (; extra_counts[i]; extra_counts[i]--) {
			name_release(&extras[i][extra_counts[i] - 1]->name);
			free(extras[i][extra_counts[i] - 1]);
		}
	}
	name_release(&home.name);
	memset((void *)extra_slot_owners, 0, sizeof(extra_slot_owners));
	home_slot = 0;
}
