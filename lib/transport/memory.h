/* Registered memory: the one place where keys, ranges and rights are checked. */
#pragma once

#include <infiniband/verbs.h>
#include <sys/uio.h>

#include "base/copy.h"
#include "base/table.h"
#include "compat/newer_verbs.h"
#include "transport/caps.h"

struct span;

/* Reaches memory that is paged on demand, and so may not be there. Each returns false if not. */
struct pager {
	bool (*read)(const struct span *span, uint8_t *to);
	bool (*write)(const struct span *span, const uint8_t *from);
	bool (*is_writable)(void *word);
};

/* What a key names: a memory region, or a window on one. */
struct region {
	struct table_node by_index;
	uint32_t key;
	const void *pd;
	uintptr_t base;
	uint64_t iova; /* the address by which work requests name @base */
	uint64_t length;
	unsigned access;
	const struct pager *pager; /* NULL if the memory has to stay mapped */

	enum ibv_mw_type window_type; /* 0 in a memory region */
	struct region *parent;	      /* of a window that is bound */
	uint32_t qpn;		      /* the only one that may use a window of type 2 */
	unsigned window_count;	      /* that are bound to a memory region */
};

/* The owner keeps regions in a table under this. The rest of a window's key is the program's. */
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
	const struct pager *pager;
	struct iovec pieces[MAX_SGE];
};

enum {
	ACCESS_REMOTE = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC
};

/* The region or window of the domain's PD that has the index of @key, or NULL. */
struct region *memory_at_index(const struct domain *domain, uint32_t key);

/* The one that grants all of @access to all of the range under @key, or NULL. */
struct region *memory_find(const struct domain *domain, uint32_t key, uint64_t address,
			   uint64_t length, unsigned access);

static inline uintptr_t region_place(const struct region *region, uint64_t address)
{
	return region->base + (address - region->iova);
}

/* Check @length bytes of a scatter-gather list, from @offset. Touches none of them. */
enum ibv_wc_status memory_map(const struct domain *domain, const struct ibv_sge *sges,
			      unsigned sge_count, uint64_t offset, uint32_t length, unsigned access,
			      struct span *span);

/*
 * These fail only on a page that is missing, and may by then have copied a part. The end of a write
 * becomes visible last, since programs wait for data by watching that end.
 */
bool span_read(const struct span *span, struct room room);
bool span_write(const struct span *span, const uint8_t *from);
