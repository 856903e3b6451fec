/*
 * Slots tell one host's processes apart. A slot is a number that is unique in the network
 * namespace, and the top 12 bits of a QP number or a communication id. So either of those locates
 * its owner.
 *
 * Each process has a home slot, which stands for it in a struct path. In a QP number from the home
 * slot, the next three bits are the shard. A shard that needs more numbers takes extra slots, and
 * has each of those to itself.
 */
#pragma once

#include "base/lock.h"
#include "wire/path.h"

enum { SLOT_COUNT = 0x1000, QPN_INDEX_BITS = 12, HOME_NUMBERS = SLOT_COUNT / SHARD_COUNT };

static inline bool slot_is_valid(unsigned slot)
{
	return slot > PEER_OTHER_HOST && slot < PEER_UNKNOWN;
}

static inline uint16_t slot_of_qpn(uint32_t qpn)
{
	return (qpn >> QPN_INDEX_BITS) % SLOT_COUNT;
}

/* A shard's address on its host is its process's home slot, and its index there. */
enum { ADDRESSES_PER_SLOT = 16 };

static inline uint16_t shard_address(uint16_t slot, unsigned index)
{
	return slot * ADDRESSES_PER_SLOT + index;
}

static inline uint16_t slot_of_address(uint16_t address)
{
	return address / ADDRESSES_PER_SLOT;
}

static inline unsigned index_of_address(uint16_t address)
{
	return address % ADDRESSES_PER_SLOT;
}
