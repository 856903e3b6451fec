#include "memory/region.h"

#include <assert.h>
#include <inttypes.h>

#include "base/names.h"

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

static bool passes_checks(const struct region *region, uint64_t address, uint64_t length,
			  unsigned access)
{
	const struct pin *pin = region->pin;
	uintptr_t start = region_place(region, address);

	return !pin || !pin->checks ||
	       pin->checks->admits(pin, region->key, (struct range){ start, start + length },
				   access);
}

struct region *memory_find(const struct domain *domain, uint32_t key, uint64_t address,
			   uint64_t length, unsigned access)
{
	struct region *region = memory_at_index(domain, key);

	if (!region || region->key != key || (region->access & access) != access ||
	    (region->window_type && !is_open_to(region, domain, access)) ||
	    !region_holds(region, address, length))
		return deny(domain, key, address, length, access);
	return passes_checks(region, address, length, access) ? region : NULL;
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
		span->pieces[span->count++] = region_piece(region, sge->addr + offset, taken);
		length -= taken;
		offset = 0;
	}
	return length ? fall_short(sges, sge_count, end) : IBV_WC_SUCCESS;
}

static bool span_access(const struct span *span, struct access access)
{
	access.is_remote = span->is_remote;
	for (unsigned i = 0; i < span->count; access.bytes += span->pieces[i++].length)
		if (!piece_access(span->pieces[i], access))
			return false;
	return true;
}

bool span_read(const struct span *span, struct room room)
{
	return span_access(span, (struct access){ ACCESS_READ, .bytes = room.bytes, room.copier });
}

bool span_write(const struct span *span, const uint8_t *from)
{
	return span_access(span, (struct access){ ACCESS_WRITE, .bytes = (uint8_t *)from });
}
