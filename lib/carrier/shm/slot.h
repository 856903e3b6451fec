/*
 * Slots tell one host's processes apart. Each shard of a process holds one or more, which are
 * unique in the network namespace. A slot is the top 12 bits of a QP number or a communication id,
 * so either of those locates its owner. A shard's first slot, its home slot, stands for the shard.
 *
 * The peer of a struct path is a slot.
 */
#pragma once

#include "wire/path.h"

enum { SLOT_COUNT = 0x1000, QPN_INDEX_BITS = 12 };

static inline bool slot_is_valid(unsigned slot)
{
	return slot > PEER_OTHER_HOST && slot < PEER_UNKNOWN;
}

static inline uint16_t slot_of_qpn(uint32_t qpn)
{
	return (qpn >> QPN_INDEX_BITS) % SLOT_COUNT;
}
