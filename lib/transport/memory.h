/* Registered memory: the one place where keys, ranges and rights are checked. */
#pragma once

#include <infiniband/verbs.h>
#include <sys/uio.h>

#include "base/table.h"
#include "transport/caps.h"

/* The owner enters it in a table under its key. */
struct region {
	struct table_node by_key;
	const void *pd;
	uint8_t *base;
	uint64_t iova; /* the address by which work requests name @base */
	uint64_t length;
	unsigned access;
};

/* The regions that one QP may use. */
struct domain {
	const struct table *regions;
	const void *pd;
};

/* Pieces of memory that have passed the checks. Valid until a region is deregistered. */
struct span {
	unsigned count;
	struct iovec pieces[MAX_SGE];
};

/* The memory at @address, or NULL unless @key grants all of @access to all of it. */
void *memory_find(const struct domain *domain, uint32_t key, uint64_t address, uint64_t length,
		  unsigned access);

/* Check @length bytes of a scatter-gather list, from @offset. Touches none of them. */
enum ibv_wc_status memory_map(const struct domain *domain, const struct ibv_sge *sges,
			      unsigned sge_count, uint64_t offset, uint32_t length, unsigned access,
			      struct span *span);

void span_read(const struct span *span, uint8_t *to);
void span_write(const struct span *span, const uint8_t *from);

/* A copy whose end becomes visible last, since programs wait for data by watching that end. */
void memory_write(uint8_t *to, const uint8_t *from, size_t length);
