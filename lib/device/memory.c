/* Protection domains and memory regions. Registration only checks a range and records it. */
#include <stdlib.h>

#include "base/random.h"
#include "device/internal.h"
#include "device/mapping.h"

enum {
	WRITING = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC,
	KNOWN_ACCESS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | WRITING |
		       IBV_ACCESS_MW_BIND | IBV_ACCESS_ZERO_BASED | IBV_ACCESS_ON_DEMAND |
		       IBV_ACCESS_HUGETLB | IBV_ACCESS_OPTIONAL_RANGE,
};

struct soft_mr {
	struct ibv_mr ibv;
	struct region region;
};

static struct table regions;

struct domain pd_domain(const struct ibv_pd *pd)
{
	return (struct domain){ &regions, pd };
}

void pd_add_users(struct ibv_pd *pd, int count)
{
	soft_pd(pd)->users += count;
}

static void count_in_pd(const struct region *region, int count)
{
	struct soft_pd *pd = soft_pd((struct ibv_pd *)region->pd);

	pd->users += count;
	pd->window_count += region->window_type ? count : 0;
}

EXPORT struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
	struct soft_pd *pd = context ? calloc(1, sizeof(*pd)) : verbs_null(-EINVAL);

	if (!pd)
		return NULL;
	pd->ibv.context = context;
	return &pd->ibv;
}

EXPORT int ibv_dealloc_pd(struct ibv_pd *pd)
{
	bool is_in_use;

	if (!pd)
		return verbs_errno(-EINVAL);
	engine_lock();
	is_in_use = soft_pd(pd)->users;
	engine_unlock();
	if (is_in_use)
		return verbs_errno(-EBUSY);
	free(soft_pd(pd));
	return 0;
}

/* A key is all that guards a region from a peer, so one must not give away the next. */
int regions_add(struct region *region)
{
	/* There may be as many windows as regions. */
	if (regions.count == 2 * (size_t)MAX_OBJECTS)
		return -ENOMEM;
	do
		region->key = random_u32();
	while (!key_index(region->key) || table_find(&regions, key_index(region->key)));
	table_insert(&regions, &region->by_index, key_index(region->key));
	count_in_pd(region, 1);
	return 0;
}

void regions_remove(struct region *region)
{
	table_remove(&regions, &region->by_index);
	count_in_pd(region, -1);
}

/* Memory that is paged on demand need not be there yet; from address 0 it may be all there is. */
static int describe(struct region *region, const struct ibv_mr *mr, uint64_t iova, unsigned access)
{
	bool is_on_demand = access & IBV_ACCESS_ON_DEMAND;

	if (!mr->pd || access & ~KNOWN_ACCESS ||
	    (access & WRITING && !(access & IBV_ACCESS_LOCAL_WRITE)))
		return -EINVAL;
	if (mr->length > UINTPTR_MAX - (uintptr_t)mr->addr || mr->length > UINT64_MAX - iova)
		return -EINVAL;
	*region = (struct region){ .pd = mr->pd,
				   .base = (uintptr_t)mr->addr,
				   .iova = access & IBV_ACCESS_ZERO_BASED ? 0 : iova,
				   .length = mr->length,
				   .access = access,
				   .pager = is_on_demand ? &on_demand_pager : NULL };
	return is_on_demand ? 0
			    : mapping_check(mr->addr, mr->length, access & IBV_ACCESS_LOCAL_WRITE);
}

EXPORT struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
				       unsigned access)
{
	struct soft_mr *mr = pd ? malloc(sizeof(*mr)) : verbs_null(-EINVAL);
	int err;

	if (!mr)
		return NULL;
	mr->ibv =
		(struct ibv_mr){ .context = pd->context, .pd = pd, .addr = addr, .length = length };
	err = describe(&mr->region, &mr->ibv, iova, access);
	if (!err)
		err = LOCKED(regions_add(&mr->region));
	if (err) {
		free(mr);
		return verbs_null(err);
	}
	mr->ibv.lkey = mr->ibv.rkey = mr->region.key;
	return &mr->ibv;
}

/* The brackets keep verbs.h's macros of the same names away. */
EXPORT struct ibv_mr *(ibv_reg_mr_iova)(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
					int access)
{
	return ibv_reg_mr_iova2(pd, addr, length, iova, access);
}

EXPORT struct ibv_mr *(ibv_reg_mr)(struct ibv_pd *pd, void *addr, size_t length, int access)
{
	return ibv_reg_mr_iova2(pd, addr, length, (uintptr_t)addr, access);
}

/* The key stays. */
static int replace(struct region *region, struct region *new)
{
	if (region->window_count)
		return -EBUSY;
	count_in_pd(region, -1);
	count_in_pd(new, 1);
	new->by_index = region->by_index;
	new->key = region->key;
	*region = *new;
	return 0;
}

/* Whatever fails, the region is as it was. */
EXPORT int ibv_rereg_mr(struct ibv_mr *ibv, int flags, struct ibv_pd *pd, void *addr, size_t length,
			int access)
{
	bool moves = flags & IBV_REREG_MR_CHANGE_TRANSLATION;
	struct region *region, new;
	struct ibv_mr changed;
	int err;

	if (!ibv || flags & ~IBV_REREG_MR_FLAGS_SUPPORTED || (moves && (!addr || !length)) ||
	    (access && !(flags & IBV_REREG_MR_CHANGE_ACCESS)))
		return verbs_minus_one(-EINVAL);
	region = &container_of(ibv, struct soft_mr, ibv)->region;
	changed = *ibv;
	if (flags & IBV_REREG_MR_CHANGE_PD)
		changed.pd = pd && pd->context == ibv->context ? pd : NULL;
	if (moves) {
		changed.addr = addr;
		changed.length = length;
	}
	err = describe(&new, &changed, moves ? (uintptr_t)addr : region->iova,
		       flags & IBV_REREG_MR_CHANGE_ACCESS ? (unsigned)access : region->access);
	if (!err)
		err = LOCKED(replace(region, &new));
	if (!err)
		*ibv = changed;
	return verbs_errno(err) ? IBV_REREG_MR_ERR_INPUT : 0;
}

EXPORT int ibv_dereg_mr(struct ibv_mr *ibv)
{
	struct soft_mr *mr;
	bool has_windows;

	if (!ibv)
		return verbs_errno(-EINVAL);
	mr = container_of(ibv, struct soft_mr, ibv);
	engine_lock();
	has_windows = mr->region.window_count;
	if (!has_windows)
		regions_remove(&mr->region);
	engine_unlock();
	if (has_windows)
		return verbs_errno(-EBUSY);
	free(mr);
	return 0;
}
