/* Memory regions. */
#include <stdlib.h>
#include <sys/mman.h>

#include "base/names.h"
#include "base/random.h"
#include "memory/hooks.h"
#include "strict/pins.h"
#include "verbs/calls.h"

enum {
	WRITING = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC,
	KNOWN_ACCESS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | WRITING |
		       IBV_ACCESS_MW_BIND | IBV_ACCESS_ZERO_BASED | IBV_ACCESS_ON_DEMAND |
		       IBV_ACCESS_HUGETLB | ACCESS_FLUSH_GLOBAL | IBV_ACCESS_OPTIONAL_RANGE,
};

struct soft_mr {
	struct ibv_mr ibv;
	struct region region;
	unsigned *dm_users; /* of the device memory that it is in, or NULL */
	struct handle handle;
};

#define soft_mr(mr) container_of(mr, struct soft_mr, ibv)

static const struct object_type mr_type = { "MR", free };

struct table regions;
unsigned window_count;

static struct ibv_pd *pd_of(const struct region *region)
{
	return (struct ibv_pd *)region->pd;
}

static void add_user(const struct region *region, int count)
{
	pd_add_users(pd_of(region), region->window_type ? OBJECT_MW : OBJECT_MR, count);
}

static int check_no_windows(const struct region *region)
{
	if (region->window_count)
		return refuse(EBUSY, "%u memory window(s) are still bound to the region",
			      region->window_count);
	return 0;
}

/* Only its key guards a region from peers, so keys are random and cannot be guessed from others. */
int regions_add(struct region *region)
{
	do {
		int err = random_prepare();

		if (err)
			return err;
		region->key = random_u32();
	} while (!key_index(region->key) || table_find(&regions, key_index(region->key)));
	data_shards_lock();
	table_insert(&regions, &region->by_index, key_index(region->key));
	window_count += region->window_type != 0;
	data_shards_unlock();
	add_user(region, 1);
	return 0;
}

/* This takes every shard's lock, so no transfer is still using the memory when it returns. */
int regions_remove(struct region *region)
{
	int err;

	data_shards_lock();
	err = check_no_windows(region);
	if (!err) {
		mw_unbind(region);
		table_remove(&regions, &region->by_index);
		window_count -= region->window_type != 0;
		add_user(region, -1);
	}
	data_shards_unlock();
	return err;
}

/* An on-demand range need not be mapped yet. An implicit one covers the whole address space. */
static int pin_pages(struct region *region)
{
	bool is_writable = region->access & IBV_ACCESS_LOCAL_WRITE;
	struct pin pin = { PROT_READ | (is_writable ? PROT_WRITE : 0),
			   .is_on_demand = region->access & IBV_ACCESS_ON_DEMAND };

	if (!pin.is_on_demand && mapping_check((void *)region->base, region->length, is_writable))
		return refuse(EFAULT, "not all of the %zu bytes at %p are mapped and %s",
			      (size_t)region->length, (void *)region->base,
			      is_writable ? "writable" : "readable");
	hooks_review();
	if (strict_wants_pins() && !pin.is_on_demand)
		return strict_create_pin(&pin, pages_of(region->base, region->length),
					 &region->pin);
	region->pin = malloc(sizeof(pin));
	if (!region->pin)
		return -ENOMEM;
	*region->pin = pin;
	return 0;
}

/* Takes NULL. */
static void free_pin(struct pin *pin)
{
	if (pin && pin->checks)
		strict_free_pin(pin);
	else
		free(pin);
}

static int add_pin(const struct region *region)
{
	return pin_add(region->pin, (struct range){ region->base, region->base + region->length });
}

static int describe(struct region *region, const struct ibv_mr *mr, uint64_t iova, unsigned access)
{
	int err = pd_check(mr->pd);

	if (err)
		return err;
	if (access & ~KNOWN_ACCESS)
		return refuse(EINVAL, "access has bits that the device does not support: %#x",
			      access & ~KNOWN_ACCESS);
	if (access & WRITING && !(access & IBV_ACCESS_LOCAL_WRITE))
		return refuse(EINVAL, "access has %s without IBV_ACCESS_LOCAL_WRITE",
			      access_name(access & WRITING));
	if (mr->length > UINTPTR_MAX - (uintptr_t)mr->addr || mr->length > UINT64_MAX - iova)
		return refuse(EINVAL, "%zu bytes from this address or iova wrap around",
			      mr->length);
	if (!mr->length && strict_has(STRICT_EMPTY_REGION))
		return strict_refuse(STRICT_EMPTY_REGION, EINVAL, "length is 0");
	err = check_limit("length", mr->length, LIMIT_MR_SIZE);
	if (err)
		return err;
	*region = (struct region){ .pd = pd_protection(mr->pd),
				   .base = (uintptr_t)mr->addr,
				   .iova = access & IBV_ACCESS_ZERO_BASED ? 0 : iova,
				   .length = mr->length,
				   .access = access };
	return 0;
}

static int publish_mr(struct soft_mr *mr)
{
	int err = handle_add(&mr->handle, OBJECT_MR, &mr->ibv.handle);

	if (err)
		return err;
	err = add_pin(&mr->region);
	if (err)
		goto remove_handle;
	err = regions_add(&mr->region);
	if (err)
		goto remove_pin;
	if (mr->dm_users)
		++*mr->dm_users;
	return 0;

remove_pin:
	pin_remove(mr->region.pin);
remove_handle:
	handle_remove(&mr->handle, OBJECT_MR);
	return err;
}

/* Returns NULL, having explained why @call fails, for a bad PD. */
static struct soft_mr *new_mr(const char *call, struct ibv_pd *pd, void *addr, size_t length)
{
	int err = pd_check(pd);
	struct soft_mr *mr = err ? verbs_no_object(call, err) : calloc(1, sizeof(*mr));

	if (mr)
		mr->ibv = (struct ibv_mr){ pd->context, pd, addr, length };
	return mr;
}

/* Give the region its key; or free it, if that fails or describing it has given @err. */
static struct ibv_mr *finish_mr(const char *call, struct soft_mr *mr, int err)
{
	if (!err)
		err = LOCKED(publish_mr(mr));
	if (err) {
		free_pin(mr->region.pin);
		free(mr);
		return verbs_no_object(call, err);
	}
	mr->ibv.lkey = mr->ibv.rkey = mr->region.key;
	lifetime_begin(&mr_type, mr);
	return &mr->ibv;
}

EXPORT struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
				       unsigned access)
{
	WATCH_CALL(ibv_reg_mr, verbs_null);
	struct soft_mr *mr = new_mr("ibv_reg_mr", pd, addr, length);
	int err;

	if (!mr)
		return NULL;
	if (((uintptr_t)addr ^ iova) % getpagesize())
		err = refuse(EINVAL, "the address and the iova have different offsets in a page");
	else
		err = describe(&mr->region, &mr->ibv, iova, access) ?: pin_pages(&mr->region);
	return finish_mr("ibv_reg_mr", mr, err);
}

struct ibv_mr *mr_in_device_memory(struct ibv_pd *pd, void *start, size_t length, unsigned access,
				   unsigned *users)
{
	struct soft_mr *mr = new_mr("ibv_reg_dm_mr", pd, start, length);
	int err;

	if (!mr)
		return NULL;
	err = describe(&mr->region, &mr->ibv, 0, access) ?: pin_pages(&mr->region);
	mr->ibv.addr = NULL;
	mr->dm_users = users;
	return finish_mr("ibv_reg_dm_mr", mr, err);
}

/* It covers every address, and has no right that a peer could use. */
struct ibv_mr *soft_alloc_null_mr(struct ibv_pd *pd)
{
	WATCH_CALL(ibv_alloc_null_mr, verbs_null);
	struct soft_mr *mr = new_mr("ibv_alloc_null_mr", pd, NULL, SIZE_MAX);

	if (!mr)
		return NULL;
	mr->region = (struct region){ .pd = pd_protection(pd),
				      .length = SIZE_MAX,
				      .access = IBV_ACCESS_LOCAL_WRITE,
				      .pin = calloc(1, sizeof(struct pin)) };
	if (mr->region.pin)
		mr->region.pin->is_null = true;
	return finish_mr("ibv_alloc_null_mr", mr, mr->region.pin ? 0 : -ENOMEM);
}

/* The brackets keep verbs.h's macros of the same names from being expanded. */
EXPORT struct ibv_mr *(ibv_reg_mr_iova)(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
					int access)
{
	return ibv_reg_mr_iova2(pd, addr, length, iova, access);
}

EXPORT struct ibv_mr *(ibv_reg_mr)(struct ibv_pd *pd, void *addr, size_t length, int access)
{
	return ibv_reg_mr_iova2(pd, addr, length, (uintptr_t)addr, access);
}

static int mr_check(struct ibv_mr *mr)
{
	return object_check(mr, soft_mr, "MR");
}

/* The key does not change. On success, *@new holds the region's old values. */
static int replace(struct region *region, struct region *new)
{
	bool has_new_pin = new->pin != region->pin;
	struct region old;
	int err;

	data_shards_lock();
	err = check_no_windows(region) ?: has_new_pin ? add_pin(new) : 0;
	if (!err) {
		if (has_new_pin)
			pin_remove(region->pin);
		add_user(region, -1);
		add_user(new, 1);
		new->by_index = region->by_index;
		new->key = region->key;
		old = *region;
		*region = *new;
		*new = old;
	}
	data_shards_unlock();
	return err;
}

static int check_changes(const struct ibv_mr *mr, int flags, const struct ibv_pd *pd,
			 bool has_range, int access)
{
	if (soft_mr(mr)->dm_users || soft_mr(mr)->region.pin->is_null)
		return refuse(EOPNOTSUPP, "a null region, or one of device memory, cannot change");
	if (flags & ~IBV_REREG_MR_FLAGS_SUPPORTED)
		return refuse(EINVAL, "flags has unknown bits: %#x",
			      flags & ~IBV_REREG_MR_FLAGS_SUPPORTED);
	if (flags & IBV_REREG_MR_CHANGE_TRANSLATION && !has_range)
		return refuse(EINVAL,
			      "IBV_REREG_MR_CHANGE_TRANSLATION needs an address and a length");
	if (access && !(flags & IBV_REREG_MR_CHANGE_ACCESS))
		return refuse(EINVAL, "access is %#x, and flags lacks IBV_REREG_MR_CHANGE_ACCESS",
			      access);
	if (flags & IBV_REREG_MR_CHANGE_PD && pd && pd->context != mr->context)
		return refuse(EINVAL, "the new PD belongs to another context");
	return 0;
}

/* As on an adapter, a region that does not move keeps its pages if they allow its rights. */
static bool pin_serves(const struct pin *pin, unsigned access)
{
	return pin->is_on_demand == !!(access & IBV_ACCESS_ON_DEMAND) &&
	       (pin->rights & PROT_WRITE || !(access & IBV_ACCESS_LOCAL_WRITE));
}

/* After any failure the region is unchanged. */
EXPORT int ibv_rereg_mr(struct ibv_mr *ibv, int flags, struct ibv_pd *pd, void *addr, size_t length,
			int access)
{
	WATCH_CALL(ibv_rereg_mr, verbs_minus_one);
	bool moves = flags & IBV_REREG_MR_CHANGE_TRANSLATION;
	struct region *region, new = { 0 };
	struct ibv_mr changed;
	int err = mr_check(ibv) ?: check_changes(ibv, flags, pd, addr && length, access);

	if (err)
		return verbs_minus_one(err);
	region = &soft_mr(ibv)->region;
	changed = *ibv;
	/* A region does not hold the parent domain that it was registered in, which may be gone. */
	changed.pd = flags & IBV_REREG_MR_CHANGE_PD ? pd : pd_of(region);
	if (moves) {
		changed.addr = addr;
		changed.length = length;
	}
	err = describe(&new, &changed, moves ? (uintptr_t)addr : region->iova,
		       flags & IBV_REREG_MR_CHANGE_ACCESS ? (unsigned)access : region->access);
	if (!err && !moves && pin_serves(region->pin, new.access))
		new.pin = region->pin;
	else if (!err)
		err = pin_pages(&new);
	if (!err)
		err = LOCKED(replace(region, &new));
	if (!(flags & IBV_REREG_MR_CHANGE_PD))
		changed.pd = ibv->pd;
	if (!err)
		*ibv = changed;
	if (new.pin != region->pin)
		free_pin(new.pin);
	return verbs_errno(err) ? IBV_REREG_MR_ERR_INPUT : 0;
}

static int withdraw_mr(struct soft_mr *mr)
{
	int err = regions_remove(&mr->region);

	if (err)
		return err;
	pin_remove(mr->region.pin);
	if (mr->dm_users)
		--*mr->dm_users;
	handle_remove(&mr->handle, OBJECT_MR);
	return 0;
}

EXPORT int ibv_dereg_mr(struct ibv_mr *mr)
{
	WATCH_CALL(ibv_dereg_mr, verbs_errno);
	int err = mr_check(mr);

	if (err || POSTPONED(ibv_dereg_mr, mr))
		return verbs_errno(err);
	err = LOCKED(withdraw_mr(soft_mr(mr)));
	if (err)
		return verbs_errno(err);
	free_pin(soft_mr(mr)->region.pin);
	lifetime_end(&mr_type, mr);
	return 0;
}
