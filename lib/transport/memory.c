#include "transport/memory.h"

#include <assert.h>
#include <inttypes.h>
#include <stdatomic.h>

#include "base/copy.h"
#include "transport/names.h"

struct region *memory_at_index(const struct domain *domain, uint32_t key)
{
	struct table_node *node = table_find(domain->regions, key_index(key));
	struct region *region = node ? container_of(node, struct region, by_index) : NULL;

	return region && region->pd == domain->pd ? region : NULL;
}

/* A memory window allows only remote access, and type 2 only through the QP that bound it. */
static bool is_open_to(const struct region *window, const struct domain *domain, unsigned access)
{
	return access & ACCESS_REMOTE && window->parent &&
	       (window->window_type == IBV_MW_TYPE_1 || window->qpn == domain->qpn);
}

static const char *operation_name(unsigned access)
{
	if (access & IBV_ACCESS_REMOTE_WRITE)
		return "WRITE";
	if (access & IBV_ACCESS_REMOTE_READ)
		return "READ";
	if (access & IBV_ACCESS_REMOTE_ATOMIC)
		return "atomic";
	if (access & IBV_ACCESS_MW_BIND)
		return "window";
	return access & ~IBV_ACCESS_LOCAL_WRITE ? "FLUSH" : "SGE";
}

/* Find out which of memory_find()'s checks has failed, and record that. Returns NULL. */
COLD static struct region *deny(const struct domain *domain, uint32_t key, uint64_t address,
				uint64_t length, unsigned access)
{
	struct table_node *node = table_find(domain->regions, key_index(key));
	const struct region *region = node ? container_of(node, struct region, by_index) : NULL;
	const char *name =
		access & ~(IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND) ? "rkey" : "lkey";

	if (!region || region->key != key)
		return because(NULL, "%s %#x is not registered", name, key);
	if (region->pd != domain->pd)
		return because(NULL, "%s %#x belongs to another PD", name, key);
	if (region->window_type && !(access & ACCESS_REMOTE))
		return because(NULL, "%s %#x is a memory window's, not a region's", name, key);
	if (region->window_type && !is_open_to(region, domain, access))
		return because(NULL, "rkey %#x is a memory window that is not bound%s", key,
			       region->parent ? " through this QP" : "");
	if (access & ~region->access)
		return because(NULL, "%s %#x lacks %s", name, key,
			       access_name(access & ~region->access));
	return because(
		NULL, "%s %#x allows %" PRIu64 " bytes at %#" PRIx64 ", and the %s %s at %#" PRIx64,
		name, key, region->length, region->iova, operation_name(access),
		address < region->iova ? "starts" : "ends",
		address < region->iova ? address : address + length);
}

struct region *memory_find(const struct domain *domain, uint32_t key, uint64_t address,
			   uint64_t length, unsigned access)
{
	struct region *region = memory_at_index(domain, key);

	if (!region || region->key != key || (region->access & access) != access ||
	    (region->window_type && !is_open_to(region, domain, access)) ||
	    !region_holds(region, address, length))
		return deny(domain, key, address, length, access);
	if (region->pager && region->pager->admits &&
	    !region->pager->admits(region, region_place(region, address), length, access))
		return NULL;
	return region;
}

COLD static enum ibv_wc_status fall_short(const struct ibv_sge *sges, unsigned sge_count,
					  uint64_t needed)
{
	uint64_t room = 0;

	for (unsigned i = 0; i < sge_count; i++)
		room += sges[i].length;
	return because(IBV_WC_LOC_LEN_ERR,
		       "its SGEs hold %" PRIu64 " bytes, and the message needs at least %" PRIu64,
		       room, needed);
}

enum ibv_wc_status memory_map(const struct domain *domain, const struct ibv_sge *sges,
			      unsigned sge_count, uint64_t offset, uint32_t length, unsigned access,
			      struct span *span)
{
	uint64_t end = offset + length;

	assert(sge_count <= MAX_SGE);
	span->count = 0;
	span->is_remote = access & ACCESS_REMOTE;
	span->pager = NULL;
	for (const struct ibv_sge *sge = sges; length && sge < sges + sge_count; sge++) {
		const struct region *region;
		uint32_t taken;

		if (offset >= sge->length) {
			offset -= sge->length;
			continue;
		}
		taken = MIN(sge->length - offset, length);
		region = memory_find(domain, sge->lkey, sge->addr + offset, taken, access);
		if (!region)
			return same_reason(IBV_WC_LOC_PROT_ERR);
		span->pieces[span->count++] =
			(struct iovec){ (void *)region_place(region, sge->addr + offset), taken };
		if (region->pager && (!span->pager || region->pager->takes_precedence))
			span->pager = region->pager;
		length -= taken;
		offset = 0;
	}
	return length ? fall_short(sges, sge_count, end) : IBV_WC_SUCCESS;
}

bool span_read(const struct span *span, struct room room)
{
	if (span->pager)
		return span->pager->read(span, room.bytes);
	for (unsigned i = 0; i < span->count; i++)
		room.bytes = copier_copy(room.copier, room.bytes, span->pieces[i].iov_base,
					 span->pieces[i].iov_len);
	return true;
}

/* The end is the largest aligned word that ends the range, so that one store writes all of it. */
void memory_write_end_last(uint8_t *to, const uint8_t *from, size_t length)
{
	size_t word = 8, rest;

	if (!length)
		return;
	while (word > length || (uintptr_t)(to + length) % word)
		word /= 2;
	rest = length - word;
	if (rest)
		copy_from_afar(to, from, rest);
	/* Pairs with the program's acquire after it has seen the last word change. */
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

bool span_write(const struct span *span, const uint8_t *from)
{
	if (span->pager)
		return span->pager->write(span, from);
	for (unsigned i = 0; i < span->count; i++) {
		memory_write_end_last(span->pieces[i].iov_base, from, span->pieces[i].iov_len);
		from += span->pieces[i].iov_len;
	}
	return true;
}
