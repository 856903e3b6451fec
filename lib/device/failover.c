/* Alternate paths: loading one into a QP, for the program or for the CM. */
#include "device/cwnd_table.h"
#include "device/internal.h"
#include "transport/migration.h"

int failover_set_path(struct soft_qp *qp, const struct path *path, uint64_t patience_ns)
{
	struct alternate *alt = &qp->core.alternate;
	struct cwnd *cwnd = NULL;

	if (path->peer == PEER_OTHER_HOST && qp->core.type != IBV_QPT_UC &&
	    !(cwnd = cwnd_get(qp_cwnds(qp), &path->remote)))
		return -ENOMEM;
	cwnd_put(qp_cwnds(qp), alt->cwnd);
	alt->cwnd = cwnd;
	alt->path = *path;
	alt->patience_ns = patience_ns;
	return 0;
}
