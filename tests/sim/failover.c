/* What the library's backend does between the CM and a QP, for alternate paths. */
#include "transport/migration.h"
#include "world.h"

#define PATIENCE_NS (200 * NS_PER_MS)

static struct end *end_of(const struct cm_conn *conn)
{
	return container_of(conn, struct end, conn);
}

static struct path other_path(const struct end *end)
{
	const struct path *path = &end->conn.path;

	return network_path(end->host, network_host_at(path), !network_of(path));
}

struct mad_path failover_other_path(const struct end *end)
{
	return cm_describe_path((struct path[]){ other_path(end) }, 19);
}

enum apr_status failover_check_path(struct cm_conn *conn, struct path *path)
{
	if (gid_is_any(&path->local)) {
		*path = network_path(end_of(conn)->host, network_host_at(path), network_of(path));
		tally.suggestions++;
	}
	return APR_SUCCESS;
}

bool failover_load_paths(struct cm_conn *conn, const struct path *primary,
			 const struct path *alternate, bool is_peer_ready)
{
	struct end *end = end_of(conn);
	struct qp *qp = &end->qp;

	if (qp->attr.qp_state != IBV_QPS_RTS)
		return false;
	narrate("qp %u: loads network %u as its alternate", qp->domain.qpn, network_of(alternate));
	REQUIRE(network_of(primary) != network_of(alternate), "the two paths differ");
	qp->attr.alt_timeout = qp->attr.timeout;
	if (!path_same_ends(&qp->path, primary)) {
		qp->alternate.path = *primary;
		qp->alternate.cwnd = traffic_cwnd(end, qp->domain.qpn, primary);
		migration_migrate(qp);
	}
	qp->alternate.path = *alternate;
	qp->alternate.cwnd = traffic_cwnd(end, qp->domain.qpn, alternate);
	qp->alternate.patience_ns = PATIENCE_NS;
	migration_set_state(qp, is_peer_ready ? IBV_MIG_ARMED : IBV_MIG_REARM);
	return true;
}

void failover_path_refused(struct cm_conn *conn, const struct mad *apr)
{
	narrate("qp %u: its LAP fails: %s", end_of(conn)->qp.domain.qpn,
		apr ? mad_status_text(apr) : "no answer");
}

void failover_call_at_random(struct end *end)
{
	struct mad lap;

	if (end->conn.state != CM_ESTABLISHED || end->qp.attr.qp_state != IBV_QPS_RTS)
		return;
	if (end->conn.alternate.is_loaded) {
		if (!sim_random(4) && end->qp.attr.path_mig_state == IBV_MIG_ARMED)
			migration_set_state(&end->qp, IBV_MIG_MIGRATED);
		return;
	}
	lap = (struct mad){ MAD_LAP, .alternate = failover_other_path(end) };
	if (sim_random(2))
		lap.alternate.remote_gid = (union ibv_gid){ 0 };
	REQUIRE(!cm_call(&end->conn, CM_LOAD_PATH, &lap), "a connection can propose a path");
}

void failover_notify(struct end *end)
{
	if (end->has_migrated && !path_same_ends(&end->qp.path, &end->conn.path))
		cm_call(&end->conn, CM_MIGRATE,
			&(struct mad){ MAD_LAP, .alternate = cm_describe_path(&end->qp.path, 0) });
	end->has_migrated = false;
}

void failover_check_survivor(const struct end *end, const struct end *peer)
{
	if (end->qp.attr.qp_state != IBV_QPS_RTS || peer->qp.attr.qp_state != IBV_QPS_RTS)
		return;
	REQUIRE(network_of(&end->qp.path) == network_of(&peer->qp.path) &&
			path_same_ends(&end->qp.path, &end->conn.path),
		"both QPs and both CMs settle on one path");
	if (end->conn.alternate.is_loaded && peer->conn.alternate.is_loaded)
		REQUIRE(end->qp.attr.path_mig_state == IBV_MIG_ARMED,
			"a QP is armed again after a migration");
}
