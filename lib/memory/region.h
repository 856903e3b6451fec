/*
 * Registered memory: the one place where keys, ranges and rights are checked. A check that fails
 * records its reason, as base/reason.h describes.
 */
#pragma once

#include <infiniband/verbs.h>

#include "base/caps.h"
#include "base/reason.h"
#include "base/table.h"
#include "compat/newer_verbs.h"
#include "memory/pin.h"

/* What a key names: a memory region, or a memory window. */
struct region {
	struct table_node by_index;
	uint32_t key;
	const void *pd;
	uintptr_t base;
	uint64_t iova; /* the address by which work requests name @base */
	uint64_t length;
	unsigned access;
	struct pin *pin; /* a bound window has its parent's */

	enum ibv_mw_type window_type; /* 0 in a memory region */
	struct region *parent;	      /* of a window that is bound */
	uint32_t qpn;		      /* the only QP that may use a type 2 window */
	unsigned window_count;	      /* how many windows are bound to this region */
};

/* The part of a key that identifies the region. The program chooses a window's low byte. */
static inline uint32_t key_index(uint32_t key)
{
	return key >> 8;
}

/* The regions that one QP may use. */
struct domain {
	const struct table *regions;
	const void *pd;
	uint32_t qpn;
};

/* Pieces of memory that have passed the checks. Valid until a region is deregistered. */
struct span {
	unsigned count;
	bool is_remote; /* a peer asked for this access */
	struct piece pieces[MAX_SGE];
};

enum {
	ACCESS_REMOTE = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC,
	ACCESS_WRITING =
		IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC,
};

/* The region or window with the index of @key, or NULL if the domain's PD has none. */
struct region *memory_at_index(const struct domain *domain, uint32_t key);

/* The region or window with @key, or NULL unless it grants all of @access to the whole range. */
struct region *memory_find(const struct domain *domain, uint32_t key, uint64_t address,
			   uint64_t length, unsigned access);

static inline bool region_holds(const struct region *region, uint64_t address, uint64_t length)
{
	return address >= region->iova && length <= region->length &&
	       address - region->iova <= region->length - length;
}

static inline uintptr_t region_place(const struct region *region, uint64_t address)
{
	return region->base + (address - region->iova);
}

static inline struct piece region_piece(const struct region *region, uint64_t address,
					uint32_t length)
{
	return (struct piece){ region->pin, region_place(region, address), length };
}

/* Check @length bytes of a scatter-gather list from @offset, without accessing them. */
enum ibv_wc_status memory_map(const struct domain *domain, const struct ibv_sge *sges,
			      unsigned sge_count, uint64_t offset, uint32_t length, unsigned access,
			      struct span *span);

/* Copy out of or into a span. Each can fail as piece_access() does. */
bool span_read(const struct span *span, struct room room);
bool span_write(const struct span *span, const uint8_t *from);
