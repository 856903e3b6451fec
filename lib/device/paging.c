/* On-demand paging. The kernel copies such memory for us, and says if a page is not there. */
#include "base/sys.h"
#include "device/internal.h"
#include "device/mapping.h"

static bool copy(long call, const struct iovec *pieces, size_t count, const uint8_t *bytes)
{
	struct iovec whole = { (void *)bytes };

	for (size_t i = 0; i < count; i++)
		whole.iov_len += pieces[i].iov_len;
	/* The process id would not do once the main thread has exited. */
	return syscall(call, syscall(SYS_gettid), &whole, 1L, pieces, count, 0L) ==
		       (long)whole.iov_len ||
	       because(false, "a page of the on-demand region at %p is not accessible",
		       pieces->iov_base);
}

static bool read_span(const struct span *span, uint8_t *to)
{
	return copy(SYS_process_vm_readv, span->pieces, span->count, to);
}

/* Pieces are written in order, so the end is made one of its own. */
static bool write_span(const struct span *span, const uint8_t *from)
{
	struct iovec pieces[MAX_SGE + 1], *last = &pieces[span->count - 1];
	size_t end;

	memcpy(pieces, span->pieces, span->count * sizeof(*pieces));
	end = MIN(last->iov_len, sizeof(uint64_t));
	last->iov_len -= end;
	last[1] = (struct iovec){ (uint8_t *)last->iov_base + last->iov_len, end };
	return copy(SYS_process_vm_writev, pieces, span->count + 1, from);
}

static bool is_writable(void *word)
{
	return !mapping_fault_in((uintptr_t)word, sizeof(uint64_t), true) ||
	       because(false, "the page of the on-demand region at %p is not writable", word);
}

const struct pager on_demand_pager = { read_span, write_span, is_writable,
				       .takes_precedence = true };

/* The answer is not kept, because a program can install a filter at any time. */
bool paging_is_available(void)
{
	uint8_t theirs = 0, ours = 0;
	struct iovec piece = { &theirs, sizeof(theirs) };

	return copy(SYS_process_vm_readv, &piece, 1, &ours) &&
	       copy(SYS_process_vm_writev, &piece, 1, &ours);
}

static int find_range(struct ibv_pd *pd, const struct ibv_sge *sge, unsigned access,
		      uintptr_t *start)
{
	struct domain domain = { &soft_pd(pd)->driver->regions, pd };
	const struct region *region = memory_at_index(&domain, sge->lkey);

	if (!region || region->key != sge->lkey || region->window_type)
		return refuse(ENOENT, "the PD has no region with lkey %#x", sge->lkey);
	if (region->pager != &on_demand_pager)
		return refuse(EINVAL, "lkey %#x lacks IBV_ACCESS_ON_DEMAND", sge->lkey);
	if ((region->access & access) != access)
		return refuse(EPERM, "lkey %#x lacks IBV_ACCESS_LOCAL_WRITE", sge->lkey);
	*start = region_place(region, sge->addr);
	return memory_find(&domain, sge->lkey, sge->addr, sge->length, access)
		       ? 0
		       : refuse(EFAULT, "%s", reason_text());
}

/* We use the process's own page tables, so a page that needs no fault is ready as it is. */
int soft_advise_mr(struct ibv_pd *pd, enum ibv_advise_mr_advice advice, uint32_t flags,
		   struct ibv_sge *sges, uint32_t count)
{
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

		err = LOCKED(soft_pd(pd)->driver->runtime,
			     find_range(pd, sge, writes ? IBV_ACCESS_LOCAL_WRITE : 0, &start));
		/* Without the flag it is a hint, which cannot fail. */
		if (!err && advice != IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT &&
		    mapping_fault_in(start, sge->length, writes) && flags)
			err = refuse(EFAULT, "not all of the %u bytes at %p are accessible",
				     sge->length, (void *)start);
	}
	return verbs_errno(err);
}
