/* Protection domains and memory regions. Registration only checks a range and records it. */
#include <stdlib.h>

#include "base/random.h"
#include "device/internal.h"
#include "device/mapping.h"

enum {
	WRITING = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC,
	KNOWN_ACCESS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | WRITING |
		       IBV_ACCESS_MW_BIND | IBV_ACCESS_ZERO_BASED | IBV_ACCESS_ON_DEMAND |
		       IBV_ACCESS_HUGETLB | ACCESS_FLUSH_GLOBAL | IBV_ACCESS_OPTIONAL_RANGE,
};

struct soft_mr {
	struct ibv_mr ibv;
	struct region region;
	struct handle handle;
};

#define soft_mr(mr) container_of(mr, struct soft_mr, ibv)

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
	int err;

	if (!pd)
		return NULL;
	pd->ibv.context = context;
	err = LOCKED(handle_add(&pd->handle, OBJECT_PD, &pd->ibv.handle));
	if (err) {
		free(pd);
		return verbs_null(err);
	}
	return &pd->ibv;
}

static int withdraw_pd(struct soft_pd *pd)
{
	if (pd->users)
		return -EBUSY;
	handle_remove(&pd->handle, OBJECT_PD);
	return 0;
}

EXPORT int ibv_dealloc_pd(struct ibv_pd *pd)
{
	int err = pd_check(pd);

	if (!err)
		err = LOCKED(withdraw_pd(soft_pd(pd)));
	if (err)
		return verbs_errno(err);
	free(soft_pd(pd));
	return 0;
}

/* A key is all that guards a region from a peer, so one must not give away the next. */
void regions_add(struct region *region)
{
	do
		region->key = random_u32();
	while (!key_index(region->key) || table_find(&regions, key_index(region->key)));
	table_insert(&regions, &region->by_index, key_index(region->key));
	count_in_pd(region, 1);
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
	int err = pd_check(mr->pd);

	if (err)
		return err;
	if (access & ~KNOWN_ACCESS || (access & WRITING && !(access & IBV_ACCESS_LOCAL_WRITE)))
		return -EINVAL;
	if (mr->length > UINTPTR_MAX - (uintptr_t)mr->addr || mr->length > UINT64_MAX - iova)
		return -EINVAL;
	*region = (struct region){ .pd = mr->pd,
				   .base = (uintptr_t)mr->addr,
				   .iova = access & IBV_ACCESS_ZERO_BASED ? 0 : iova,
				   .length = mr->length,
				   .access = access,
				   .pager = is_on_demand ? &on_demand_pager : NULL };
	if (is_on_demand)
		return paging_is_available() ? 0 : -EOPNOTSUPP;
	return mapping_check(mr->addr, mr->length, access & IBV_ACCESS_LOCAL_WRITE);
}

static int publish_mr(struct soft_mr *mr)
{
	int err = handle_add(&mr->handle, OBJECT_MR, &mr->ibv.handle);

	if (!err)
		regions_add(&mr->region);
	return err;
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
		err = LOCKED(publish_mr(mr));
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

static int mr_check(struct ibv_mr *mr)
{
	return mr ? handle_check(&soft_mr(mr)->handle, mr->handle) : -EINVAL;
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
	int err = mr_check(ibv);

	if (err)
		return verbs_minus_one(err);
	if (flags & ~IBV_REREG_MR_FLAGS_SUPPORTED || (moves && (!addr || !length)) ||
	    (access && !(flags & IBV_REREG_MR_CHANGE_ACCESS)))
		return verbs_minus_one(-EINVAL);
	region = &soft_mr(ibv)->region;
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

static int withdraw_mr(struct soft_mr *mr)
{
	if (mr->region.window_count)
		return -EBUSY;
	regions_remove(&mr->region);
	handle_remove(&mr->handle, OBJECT_MR);
	return 0;
}

EXPORT int ibv_dereg_mr(struct ibv_mr *mr)
{
	int err = mr_check(mr);

	if (!err)
		err = LOCKED(withdraw_mr(soft_mr(mr)));
	if (err)
		return verbs_errno(err);
	free(soft_mr(mr));
	return 0;
}
