/*
 * This process's slots, the QP numbers in them, and the extra slots of others that it knows of. To
 * hold a slot is to hold the name slot/N. Calls hold the control lock, unless they say otherwise.
 */
#pragma once

#include "carrier/shm/slot.h"
#include "runtime/name.h"

/* 0 while the process has none. It changes only while no QP exists. */
extern uint16_t home_slot;

/* For each extra slot that we know of, the address of the shard that has it; otherwise 0. */
extern _Atomic uint16_t extra_slot_owners[SLOT_COUNT];

/* The shard that has this QP, unless it is in an extra slot that we have yet to ask about. */
static inline uint16_t address_of_qpn(uint32_t qpn)
{
	return load_relaxed(&extra_slot_owners[slot_of_qpn(qpn)])
		       ?: shard_address(slot_of_qpn(qpn), qpn / HOME_NUMBERS % SHARD_COUNT);
}

/* Our shard that a QP with this number would be in, or NULL. These two need no lock. */
static inline struct shard *own_shard_of(uint32_t qpn)
{
	uint16_t address = address_of_qpn(qpn);

	return home_slot && slot_of_address(address) == home_slot
		       ? &shards[index_of_address(address)]
		       : NULL;
}

/* Whether a QP's or an XRC queue's number begins with a slot that another process could hold. */
static inline bool number_is_foreign(uint32_t number)
{
	return slot_is_valid(slot_of_qpn(number)) && !own_shard_of(number);
}

/* Connect to the holder of @slot, as name_connect() does. Needs no lock. */
int slot_connect(uint16_t slot);

/* Claim a home slot for which @try_slot returns 0. If that gives -EADDRINUSE, another is tried. */
int slots_claim_home(int (*try_slot)(uint16_t slot));

/* Enter @node in @table under a number of @shard that is unused there. Needs that lock too. */
int slots_add_number(struct shard *shard, struct table *table, struct table_node *node);

/* Forget the extra slots of the process whose home is @slot. */
void slots_forget(uint16_t slot);

/* Give up all of ours, and forget all others. */
void slots_release(void);
