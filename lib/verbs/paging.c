/* Prefetching the pages of on-demand regions. */
#include "verbs/calls.h"

static int find_range(struct ibv_pd *pd, const struct ibv_sge *sge, unsigned access,
		      uintptr_t *start)
{
	struct domain domain = { &regions, pd_protection(pd) };
	const struct region *region = memory_at_index(&domain, sge->lkey);

	if (!region || region->key != sge->lkey || region->window_type)
		return refuse(ENOENT, "the PD has no region with lkey %#x", sge->lkey);
	if (!region->pin->is_on_demand)
		return refuse(EINVAL, "lkey %#x lacks IBV_ACCESS_ON_DEMAND", sge->lkey);
	if ((region->access & access) != access)
		return refuse(EPERM, "lkey %#x lacks IBV_ACCESS_LOCAL_WRITE", sge->lkey);
	*start = region_place(region, sge->addr);
	return memory_find(&domain, sge->lkey, sge->addr, sge->length, access)
		       ? 0
		       : refuse(EFAULT, "%s", reason_text());
}

/* The device has no page tables of its own, so PREFETCH_NO_FAULT has nothing to do. */
int soft_advise_mr(struct ibv_pd *pd, enum ibv_advise_mr_advice advice, uint32_t flags,
		   struct ibv_sge *sges, uint32_t count)
{
	WATCH_CALL(ibv_advise_mr, verbs_errno);
	bool writes = advice == IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE;
	int err = pd_check(pd);

	if (advice > IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT)
		return verbs_errno(refuse(EOPNOTSUPP, "advice %u is unknown", advice));
	if (flags & ~IBV_ADVISE_MR_FLAG_FLUSH)
		return verbs_errno(refuse(EINVAL, "flags has unknown bits: %#x", flags));
	if (!sges || !count)
		return verbs_errno(refuse(EINVAL, "the list of SGEs is empty"));
	for (const struct ibv_sge *sge = sges; !err && sge < sges + count; sge++) {
		uintptr_t start = 0;

		err = LOCKED(find_range(pd, sge, writes ? IBV_ACCESS_LOCAL_WRITE : 0, &start));
		/* Without the flag it is a hint, which cannot fail. */
		if (!err && advice != IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT &&
		    mapping_fault_in(start, sge->length, writes) && flags)
			err = refuse(EFAULT, "not all of the %u bytes at %p are accessible",
				     sge->length, (void *)start);
	}
	return verbs_errno(err);
}
