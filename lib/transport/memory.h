/*
 * Registered memory: the one place where keys, ranges and rights are checked. A check that fails
 * records its reason, as base/reason.h describes.
 */
#pragma once

#include <infiniband/verbs.h>
#include <sys/uio.h>

#include "base/copy.h"
#include "base/reason.h"
#include "base/table.h"
#include "compat/newer_verbs.h"
#include "transport/caps.h"

struct region;
struct span;

/*
 * Accesses memory that cannot simply be copied. If a page is missing, each call records that
 * as the reason and returns false.
 */
struct pager {
	bool (*read)(const struct span *span, uint8_t *to);
	bool (*write)(const struct span *span, const uint8_t *from);
	bool (*is_writable)(void *word);

	/* Optional: a last check of a range that the key allows. Records its reason for false. */
	bool (*admits)(const struct region *region, uintptr_t start, size_t length,
		       unsigned access);

	/* This pager also serves the other regions of a span, whatever pagers those have. */
	bool takes_precedence;
};

/* What a key names: a memory region, or a memory window. */
struct region {
	struct table_node by_index;
	uint32_t key;
	const void *pd;
	uintptr_t base;
	uint64_t iova; /* the address by which work requests name @base */
	uint64_t length;
	unsigned access;
	const struct pager *pager; /* NULL if the memory has to stay mapped */
	struct pin *pin;	   /* the device's, under --strict */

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
	const struct pager *pager;
	struct iovec pieces[MAX_SGE];
};

enum {
	ACCESS_REMOTE = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC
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

/* Check @length bytes of a scatter-gather list from @offset, without accessing them. */
enum ibv_wc_status memory_map(const struct domain *domain, const struct ibv_sge *sges,
			      unsigned sge_count, uint64_t offset, uint32_t length, unsigned access,
			      struct span *span);

/*
 * Copy out of or into a span. These fail only on a missing page, and may then have copied a part.
 * The end of a write becomes visible last, because programs wait for data by polling it.
 */
bool span_read(const struct span *span, struct room room);
bool span_write(const struct span *span, const uint8_t *from);

/* The same for one piece of a region that has no pager. */
void memory_write_end_last(uint8_t *to, const uint8_t *from, size_t length);
