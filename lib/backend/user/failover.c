/* Alternate paths for ids: naming one, finding one, and keeping the CM in step with the QP. */
#include "backend/user/user.h"
#include "base/log.h"

enum {
	/* Linux drops every LAP on RoCE, so a peer that stays silent is not asked for ever. */
	MAX_SILENT_LAPS = 3,
	/* A search that has found nothing is repeated after 1 s, then 2 s, and so on up to 64 s. */
	MAX_BACK_OFF = 6,
};

static struct backend_id *id_of_conn(struct cm_conn *conn)
{
	return container_of(conn, struct backend_id, conn);
}

static bool can_migrate(const struct backend_id *id)
{
	return devices.load_paths && !id_is_datagram(id);
}

/* Checking paths */

static bool is_usable_address(const union ibv_gid *gid)
{
	return !gid_is_any(gid) && !gid_is_multicast(gid) && !gid_is_link_local(gid);
}

static int find_route(struct backend_id *id, struct path *path, enum ibv_mtu needed)
{
	enum ibv_mtu mtu = IBV_MTU_4096;
	struct path route = *path;
	int err = host_route(&route, &mtu);

	if (err)
		return because(err, "the alternate path to %s has no route from this address",
			       gid_text(&path->remote).text);
	if ((route.peer == PEER_OTHER_HOST) != (id->path.peer == PEER_OTHER_HOST) ||
	    (route.peer == PEER_OTHER_HOST && gid_is_loopback(&route.remote) &&
	     !gid_is_loopback(&id->path.remote)))
		return refuse(EINVAL, "only one of the two paths leads to this host");
	if (host_nic_of(&route.local, 0) != id->device.nic)
		return refuse(EINVAL, "%s belongs to another device", gid_text(&route.local).text);
	if (mtu < needed)
		return refuse(EMSGSIZE, "the alternate path's MTU is %d, and the connection's %d",
			      128 << mtu, 128 << needed);
	path->local = route.local;
	path->hop_limit = route.hop_limit;
	return 0;
}

/* If @path has no local address, it gets that of the route. */
static int check_route(struct backend_id *id, struct path *path)
{
	if (!is_usable_address(&path->remote) ||
	    (!gid_is_any(&path->local) && !is_usable_address(&path->local)))
		return refuse(EINVAL, "an alternate address is a wildcard, a group or link-local");
	if (!gid_is_any(&path->local) && gid_is_ipv4(&path->local) != gid_is_ipv4(&path->remote))
		return refuse(EINVAL, "one alternate address is IPv4, and the other IPv6");
	return find_route(id, path, id->conn.mtu ? id->conn.mtu : id->record.mtu);
}

static int open_ports(struct backend_id *id, const struct path *path)
{
	return id->path.peer == PEER_OTHER_HOST ? manager_expose(path) : 0;
}

static bool is_on_primary_interface(const struct backend_id *id, const union ibv_gid *gid)
{
	return host_has_on(gid, id->device.ifindex);
}

enum apr_status failover_check_path(struct cm_conn *conn, struct path *path)
{
	struct backend_id *id = id_of_conn(conn);
	bool is_question = gid_is_any(&path->local);

	if (!can_migrate(id) || (is_question && !id->options[URCM_OPTION_FAILOVER]))
		return APR_UNSUPPORTED;
	if (check_route(id, path) || (is_question && is_on_primary_interface(id, &path->local)))
		return APR_INVALID_GID;
	return open_ports(id, path) ? APR_REJECTED : APR_SUCCESS;
}

/* The QP */

static struct table ids_by_qpn;

bool failover_load_paths(struct cm_conn *conn, const struct path *primary,
			 const struct path *alternate, bool is_peer_ready)
{
	struct backend_id *id = id_of_conn(conn);
	bool is_loaded = devices.load_paths(conn->local.qpn, conn->remote.qpn, primary, alternate,
					    is_peer_ready);

	log_debug("id %u: %s the alternate path from %s to %s", id->serial,
		  is_loaded ? "loaded" : "its QP is not connected, and cannot take",
		  gid_text(&alternate->local).text, gid_text(&alternate->remote).text);
	id->failover.is_named = false;
	if (!id->failover.by_qpn.is_linked)
		table_insert(&ids_by_qpn, &id->failover.by_qpn, conn->local.qpn);
	if (is_loaded)
		manager_record_close(id, primary);
	return is_loaded;
}

/* Returns false if the QP is on the path that the CM has. */
static bool follow_qp(struct backend_id *id)
{
	struct path path;

	if (id->conn.state != CM_ESTABLISHED || !can_migrate(id) ||
	    !devices.read_primary_path(id->conn.local.qpn, &path) ||
	    path_same_ends(&path, &id->conn.path))
		return false;
	log_debug("id %u: migrated to the path from %s to %s", id->serial,
		  gid_text(&path.local).text, gid_text(&path.remote).text);
	cm_call(&id->conn, CM_MIGRATE,
		&(struct mad){ MAD_LAP, .alternate = cm_describe_path(&path, 0) });
	manager_record_close(id, &id->conn.path);
	return true;
}

void failover_follow_qp(uint32_t qpn)
{
	table_for_key(node, &ids_by_qpn, qpn) {
		struct backend_id *id = container_of(node, struct backend_id, failover.by_qpn);

		if (id->conn.alternate.is_loaded)
			follow_qp(id);
	}
}

void failover_forget(struct backend_id *id)
{
	table_remove(&ids_by_qpn, &id->failover.by_qpn);
}

int failover_notify(struct backend_id *id)
{
	if (follow_qp(id) || (id->conn.state == CM_ESTABLISHED && id->conn.alternate.is_loaded))
		return 0;
	return refuse(EINVAL, "the id has no established connection with an alternate path");
}

/* Searching, for URCM_OPTION_FAILOVER */

static int propose(struct backend_id *id, const struct path *path)
{
	return cm_call(&id->conn, CM_LOAD_PATH,
		       &(struct mad){ MAD_LAP, .alternate = cm_describe_path(path, 0) });
}

static void report_no_path(struct backend_id *id, const char *reason)
{
	struct gid_text peer = gid_text(&id->path.remote);

	if (manager.has_warned_of_failover)
		log_debug("id %u: no failover to %s, because %s", id->serial, peer.text, reason);
	else
		log_warn("the connection to %s has no failover, because %s", peer.text, reason);
	manager.has_warned_of_failover = true;
}

static void search_later(struct backend_id *id)
{
	struct id_failover *search = &id->failover;

	if (!search->rounds)
		report_no_path(id, "the two hosts share no second network yet");
	timer_start(&control_shard->timers, &id->timer, NS_PER_S << search->rounds);
	search->rounds = MIN(search->rounds + 1, MAX_BACK_OFF);
	search->next_address = 0;
}

/* Offer the peer our next address on another interface. It answers with one of its own. */
static void offer_next_address(struct timer *timer)
{
	struct backend_id *id = container_of(timer, struct backend_id, timer);
	const struct host_address *address;

	if (id->conn.state != CM_ESTABLISHED || id->conn.alternate.is_loaded ||
	    id->failover.is_named)
		return;
	while ((address = host_address_at(id->failover.next_address++))) {
		struct path path = { .local = address->gid };

		if (address->is_external && is_usable_address(&path.local) &&
		    !is_on_primary_interface(id, &path.local) &&
		    host_nic_of(&path.local, 0) == id->device.nic) {
			propose(id, &path);
			return;
		}
	}
	search_later(id);
}

/* The callers run inside the CM's callbacks, which must not call the CM. */
void failover_search_soon(struct backend_id *id)
{
	if (!id->options[URCM_OPTION_FAILOVER] || !id->conn.is_connector ||
	    id->path.peer != PEER_OTHER_HOST || host_find(&id->path.remote, id->path.scope) >= 0)
		return;
	if (!can_migrate(id)) {
		report_no_path(id, "only the software device has it");
		return;
	}
	id->timer.fire = offer_next_address;
	timer_start(&control_shard->timers, &id->timer, 0);
}

static void ask_silent_peer_again(struct backend_id *id)
{
	id->failover.next_address = 0;
	if (++id->failover.silent_laps < MAX_SILENT_LAPS)
		failover_search_soon(id);
	else
		report_no_path(id, "the peer ignores LAP messages, as Linux does");
}

void failover_path_refused(struct cm_conn *conn, const struct mad *apr)
{
	const char *reason = apr ? mad_status_text(apr) : "the peer does not answer a LAP";
	struct backend_id *id = id_of_conn(conn);
	struct id_failover *failover = &id->failover;

	failover->has_heard_peer |= apr || conn->alternate.is_proving;
	if (failover->is_named)
		log_warn("the alternate path to %s is not loaded: %s",
			 gid_text(&conn->alternate.proposed.remote).text, reason);
	else if (conn->alternate.is_loaded)
		log_debug("id %u: the QP is not armed again: %s", id->serial, reason);
	else if (apr && apr->status == APR_UNSUPPORTED)
		report_no_path(id, "the peer has a real device, or lacks URCM_FAILOVER=on");
	else if (failover->has_heard_peer)
		failover_search_soon(id);
	else
		ask_silent_peer_again(id);
	failover->is_named = false;
}

/* URCM_OPTION_ALTERNATE_PATH */

static bool is_ip(const struct sockaddr_storage *address)
{
	return address->ss_family == AF_INET || address->ss_family == AF_INET6;
}

static int read_option(const void *value, size_t size, struct path *path)
{
	struct urcm_alternate_path option;

	if (size != sizeof(option))
		return refuse(EINVAL, "optlen is %zu, and struct urcm_alternate_path has %zu bytes",
			      size, sizeof(option));
	memcpy(&option, value, size);
	if (!is_ip(&option.dst_addr) || (option.src_addr.ss_family && !is_ip(&option.src_addr)))
		return refuse(EINVAL, "an alternate address is neither AF_INET nor AF_INET6");
	path->remote = address_gid((struct sockaddr *)&option.dst_addr);
	if (option.src_addr.ss_family)
		path->local = address_gid((struct sockaddr *)&option.src_addr);
	return 0;
}

int failover_name_path(struct backend_id *id, const void *value, size_t size)
{
	bool is_established = id->conn.state == CM_ESTABLISHED;
	struct path path = { 0 };
	int err = read_option(value, size, &path);

	if (err)
		return err;
	if (!can_migrate(id))
		return refuse(EOPNOTSUPP, "only connected QPs of the software device can migrate");
	if (!is_established && id->state != ID_ROUTE_RESOLVED)
		return refuse(EINVAL, "the id must have a resolved route, or be established");
	follow_qp(id);
	err = check_route(id, &path);
	if (!err && path_same_ends(&path, is_established ? &id->conn.path : &id->path))
		err = refuse(EINVAL, "the alternate addresses are those of the primary path");
	if (!err)
		err = open_ports(id, &path);
	if (err)
		return err;
	id->failover.named = path;
	id->failover.is_named = true;
	return is_established ? propose(id, &path) : 0;
}
