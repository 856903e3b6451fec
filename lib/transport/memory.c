#include "transport/memory.h"

#include <stdatomic.h>

void *memory_find(const struct domain *domain, uint32_t key, uint64_t address, uint64_t length,
		  unsigned access)
{
	struct table_node *node = table_find(domain->regions, key);
	const struct region *region;

	if (!node)
		return NULL;
	region = container_of(node, struct region, by_key);
	if (region->pd != domain->pd || (region->access & access) != access)
		return NULL;
	if (address < region->iova || length > region->length ||
	    address - region->iova > region->length - length)
		return NULL;
	return region->base + (address - region->iova);
}

enum ibv_wc_status memory_map(const struct domain *domain, const struct ibv_sge *sges,
			      unsigned sge_count, uint64_t offset, uint32_t length, unsigned access,
			      struct span *span)
{
	span->count = 0;
	for (const struct ibv_sge *sge = sges; length && sge < sges + sge_count; sge++) {
		uint32_t taken;
		void *piece;

		if (offset >= sge->length) {
			offset -= sge->length;
			continue;
		}
		taken = MIN(sge->length - offset, length);
		piece = memory_find(domain, sge->lkey, sge->addr + offset, taken, access);
		if (!piece)
			return IBV_WC_LOC_PROT_ERR;
		span->pieces[span->count++] = (struct iovec){ piece, taken };
		length -= taken;
		offset = 0;
	}
	return length ? IBV_WC_LOC_LEN_ERR : IBV_WC_SUCCESS;
}

void span_read(const struct span *span, uint8_t *to)
{
	for (unsigned i = 0; i < span->count; i++)
		to = mempcpy(to, span->pieces[i].iov_base, span->pieces[i].iov_len);
}

void span_write(const struct span *span, const uint8_t *from)
{
	for (unsigned i = 0; i < span->count; i++) {
		memory_write(span->pieces[i].iov_base, from, span->pieces[i].iov_len);
		from += span->pieces[i].iov_len;
	}
}

/* The end is the largest aligned word that closes the range, so that it also lands in one piece. */
void memory_write(uint8_t *to, const uint8_t *from, size_t length)
{
	size_t word = 8, rest;

	if (!length)
		return;
	while (word > length || (uintptr_t)(to + length) % word)
		word /= 2;
	rest = length - word;
	memcpy(to, from, rest);
	/* Its partner is whatever the program does after it has seen the end change. */
	atomic_thread_fence(memory_order_release);
	if (word == 8)
		memcpy(to + rest, from + rest, 8);
	else if (word == 4)
		memcpy(to + rest, from + rest, 4);
	else if (word == 2)
		memcpy(to + rest, from + rest, 2);
	else
		to[rest] = from[rest];
}
