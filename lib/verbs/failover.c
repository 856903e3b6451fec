/* Alternate paths: loading one into a QP, for the program or for the CM. */
#include "transport/cwnd_table.h"
#include "transport/migration.h"
#include "verbs/calls.h"

int failover_set_path(struct soft_qp *qp, const struct path *path, uint64_t patience_ns)
{
	struct alternate *alt = &qp->core.alternate;
	struct cwnd *cwnd = NULL;

	if (path->peer == PEER_OTHER_HOST && qp->core.type != IBV_QPT_UC &&
	    !(cwnd = cwnd_get(&qp_shard(qp)->cwnds, &path->remote)))
		return -ENOMEM;
	cwnd_put(&qp_shard(qp)->cwnds, alt->cwnd);
	alt->cwnd = cwnd;
	alt->path = *path;
	alt->path.marks &= MARK_ROCE_V1;
	alt->patience_ns = patience_ns;
	return 0;
}

void failover_follow_attributes(struct qp *core)
{
	core->alternate.pkey = adapter.pkeys[core->attr.alt_pkey_index];
	if (!adapter_is_infiniband())
		return;
	core->alternate.peer_lid = core->attr.alt_ah_attr.dlid;
	core->alternate.peer_sl = core->attr.alt_ah_attr.sl;
}

/* The CM's calls */

/* A QP that the CM arms again after each migration loses nothing by migrating early. */
#define PATIENCE_NS (200 * NS_PER_MS)

/* Returns the connected QP with that number, with its shard locked, or NULL. */
static struct soft_qp *lock_connected(uint32_t qpn)
{
	struct soft_qp *qp = qp_table_find(qpn);

	if (!qp || qp->core.type == IBV_QPT_UD)
		return NULL;
	shard_lock(qp_shard(qp));
	if (qp->core.attr.qp_state >= IBV_QPS_RTR && qp->core.attr.qp_state != IBV_QPS_ERR)
		return qp;
	shard_unlock(qp_shard(qp));
	return NULL;
}

/* This may read the host's addresses, so it is called before the QP's shard is locked. */
static struct ibv_ah_attr address_vector(const struct path *path)
{
	return av_describe(host_nic_of(&path->local, path->scope), path);
}

static bool load(struct soft_qp *qp, struct path path, const struct ibv_ah_attr *av)
{
	struct ibv_qp_attr *attr = &qp->core.attr;

	/* On this host a QP finds its peer by the QP number, and not by the path. */
	path.peer = qp->core.path.peer;
	if (failover_set_path(qp, &path, PATIENCE_NS))
		return false;
	attr->alt_ah_attr = *av;
	attr->alt_port_num = DEVICE_PORT;
	attr->alt_timeout = attr->timeout;
	attr->alt_pkey_index = attr->pkey_index;
	failover_follow_attributes(&qp->core);
	return true;
}

bool failover_load_qp(uint32_t qpn, uint32_t remote_qpn, const struct path *primary,
		      const struct path *alternate, bool is_peer_ready)
{
	struct ibv_ah_attr primary_av = address_vector(primary);
	struct ibv_ah_attr alternate_av = address_vector(alternate);
	struct soft_qp *qp = lock_connected(qpn);
	bool is_on_wire = primary->peer == PEER_OTHER_HOST, is_good;

	if (!qp)
		return false;
	is_good = qp->core.attr.dest_qp_num == remote_qpn &&
		  (qp->core.path.peer == PEER_OTHER_HOST) == is_on_wire;
	if (is_good && !path_same_ends(&qp->core.path, primary)) {
		is_good = load(qp, *primary, &primary_av);
		if (is_good)
			migration_migrate(&qp->core);
	}
	is_good = is_good && load(qp, *alternate, &alternate_av);
	/*
	 * On a link, an armed QP would take any packet from an unarmed peer for a request to
	 * migrate.
	 */
	if (is_good)
		migration_set_state(&qp->core,
				    is_peer_ready && is_on_wire ? IBV_MIG_ARMED : IBV_MIG_REARM);
	shard_unlock(qp_shard(qp));
	return is_good;
}

bool failover_read_primary(uint32_t qpn, struct path *path)
{
	struct soft_qp *qp = lock_connected(qpn);

	if (!qp)
		return false;
	*path = qp->core.path;
	shard_unlock(qp_shard(qp));
	return true;
}
