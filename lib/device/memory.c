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

static int check_request(void *addr, size_t length, uint64_t iova, unsigned access)
{
	if (access & ~KNOWN_ACCESS || (access & WRITING && !(access & IBV_ACCESS_LOCAL_WRITE)))
		return -EINVAL;
	if (access & IBV_ACCESS_ON_DEMAND)
		return -EOPNOTSUPP;
	if (length > UINTPTR_MAX - (uintptr_t)addr || length > UINT64_MAX - iova)
		return -EINVAL;
	return mapping_check(addr, length, access & IBV_ACCESS_LOCAL_WRITE);
}

/* A key is all that guards a region from a peer, so one must not give away the next. */
static uint32_t unused_key(void)
{
	uint32_t key;

	do
		key = random_u32();
	while (!key || table_find(&regions, key));
	return key;
}

EXPORT struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
				       unsigned access)
{
	int err = pd ? check_request(addr, length, iova, access) : -EINVAL;
	struct soft_mr *mr = err ? verbs_null(err) : malloc(sizeof(*mr));
	uint32_t key;

	if (!mr)
		return NULL;
	engine_lock();
	key = unused_key();
	*mr = (struct soft_mr){
		.ibv = { .context = pd->context,
			 .pd = pd,
			 .addr = addr,
			 .length = length,
			 .lkey = key,
			 .rkey = key },
		.region = { .pd = pd,
			    .base = addr,
			    .iova = access & IBV_ACCESS_ZERO_BASED ? 0 : iova,
			    .length = length,
			    .access = access },
	};
	table_insert(&regions, &mr->region.by_key, key);
	pd_add_users(pd, 1);
	engine_unlock();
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

EXPORT int ibv_dereg_mr(struct ibv_mr *ibv)
{
	struct soft_mr *mr;

	if (!ibv)
		return verbs_errno(-EINVAL);
	mr = container_of(ibv, struct soft_mr, ibv);
	engine_lock();
	table_remove(&regions, &mr->region.by_key);
	pd_add_users(ibv->pd, -1);
	engine_unlock();
	free(mr);
	return 0;
}
