#include "transport/migration.h"

#include "transport/requester.h"
#include "transport/work.h"

#define EXCHANGE(a, b)                                                                             \
	do {                                                                                       \
		__typeof__(a) first_ = (a);                                                        \
                                                                                                   \
		(a) = (b);                                                                         \
		(b) = first_;                                                                      \
	} while (0)

COLD void migration_migrate(struct qp *qp)
{
	EXCHANGE(qp->path, qp->alternate.path);
	EXCHANGE(qp->cwnd, qp->alternate.cwnd);
	EXCHANGE(qp->pkey, qp->alternate.pkey);
	EXCHANGE(qp->peer_lid, qp->alternate.peer_lid);
	EXCHANGE(qp->peer_sl, qp->alternate.peer_sl);
	EXCHANGE(qp->attr.pkey_index, qp->attr.alt_pkey_index);
	EXCHANGE(qp->attr.ah_attr, qp->attr.alt_ah_attr);
	EXCHANGE(qp->attr.timeout, qp->attr.alt_timeout);
	qp->attr.path_mig_state = IBV_MIG_MIGRATED;
	if (qp->type != IBV_QPT_UC && qp->attr.qp_state != IBV_QPS_RTR)
		requester_change_path(qp);
	qp->ops->raise(qp, IBV_EVENT_PATH_MIG);
}

void migration_set_state(struct qp *qp, enum ibv_mig_state state)
{
	if (state == IBV_MIG_MIGRATED && qp->attr.path_mig_state == IBV_MIG_ARMED)
		migration_migrate(qp);
	qp->attr.path_mig_state = state;
	qp->alternate.has_reported_error = false;
}

/* A packet from a link has no addresses, so it counts as coming from either path. */
static bool has_come_by(const struct path *path, const struct path *from)
{
	return from->peer != PEER_OTHER_HOST || path_same_ends(path, from);
}

NOINLINE bool migration_receive(struct qp *qp, const struct packet *packet, const struct path *from)
{
	if (!packet->mig_req)
		qp->attr.path_mig_state = IBV_MIG_ARMED;
	if (!packet->mig_req || qp->attr.path_mig_state == IBV_MIG_REARM)
		return true;
	if (has_come_by(&qp->alternate.path, from)) {
		migration_migrate(qp);
		return true;
	}
	/* The peer sent this before it had loaded its own alternate path. */
	if (has_come_by(&qp->path, from))
		return true;
	/* Anyone can send such packets, so they must not fill the program's event queue. */
	if (!qp->alternate.has_reported_error)
		qp->ops->raise(qp, IBV_EVENT_PATH_MIG_ERR);
	qp->alternate.has_reported_error = true;
	return work_drop(qp, "it asks to migrate to a path that is not the QP's alternate path");
}

/*
 * The new path gets all of the QP's retries. Further migrations without an answer add no more time,
 * or a QP that is always armed again would never give up.
 */
bool migration_survives_silence(struct qp *qp, uint64_t silence_ns, uint64_t limit_ns)
{
	struct alternate *alt = &qp->alternate;
	uint64_t patience_ns = alt->patience_ns ? MIN(alt->patience_ns, limit_ns) : limit_ns;

	if (!silence_ns) {
		alt->first_move_ns = alt->last_move_ns = 0;
		return true;
	}
	if (qp->attr.path_mig_state == IBV_MIG_ARMED && silence_ns >= alt->last_move_ns &&
	    silence_ns - alt->last_move_ns >= patience_ns) {
		if (!alt->first_move_ns)
			alt->first_move_ns = silence_ns;
		alt->last_move_ns = silence_ns;
		migration_migrate(qp);
	}
	return silence_ns - alt->first_move_ns < limit_ns;
}
