#include "transport/loan.h"

/* A memory window can be invalidated at any time, which nothing here would hear of. */
static bool is_lendable(const struct span *span)
{
	return span->count == 1 && !span->pager && !span->region->window_type;
}

uint32_t loan_choose_length(struct qp *qp, const struct domain *domain, const struct ibv_sge *sges,
			    unsigned sge_count, uint32_t offset, uint32_t left, unsigned access)
{
	uint32_t run = MIN(left, LOAN_SEGMENTS * qp->segment_size);
	struct span span;

	if (run >= 2 * qp->segment_size && qp->type == IBV_QPT_RC && !qp->cwnd &&
	    qp->ops->should_lend(qp, run) &&
	    !memory_map(domain, sges, sge_count, offset, run, access, &span) && is_lendable(&span))
		return run;
	return MIN(left, qp->segment_size);
}
