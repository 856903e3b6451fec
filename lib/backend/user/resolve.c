/* Resolving a destination against the host's routes and neighbours. */
#include "backend/user/user.h"
#include "host/neighbour.h"

/* A wildcard as the destination means this host. */
static union ibv_gid stand_in_for_wildcard(const struct backend_id *id, sa_family_t family)
{
	const struct gid_entry *main_entry = &host.nics[0].gids.main;

	host_fill();
	if (id->device.nic)
		return id->port.binding.gid;
	if (family == AF_IB && main_entry->ifindex)
		return main_entry->gid;
	return family == AF_INET ? gid_from_ipv4(&(uint32_t){ htonl(INADDR_LOOPBACK) })
				 : (union ibv_gid){ .raw[15] = 1 };
}

static int find_path(struct backend_id *id, union address *dst)
{
	struct path path = { .local = id->port.binding.gid,
			     .remote = address_gid(&dst->any),
			     .scope = address_scope(&dst->any) };
	int err;

	if (infiniband_names_gid(dst))
		return infiniband_aim(id, dst);
	if (address_is_mapped(dst))
		return refuse(ENETUNREACH, "an IPv4-mapped address must be given as AF_INET");
	if (gid_is_any(&path.remote))
		path.remote = stand_in_for_wildcard(id, dst->any.sa_family);
	if (!path.scope)
		path.scope = id->port.binding.scope;
	if (id->device.nic && gid_is_ipv4(&path.local) != gid_is_ipv4(&path.remote))
		return refuse(EINVAL, "the id is bound to an address of the other IP version");
	err = host_route(&path, &id->mtu);
	if (err)
		return err;
	id->path = path;
	id->remote = *dst;
	address_set_gid(&id->remote, &path.remote, path.scope);
	return 0;
}

static int finish_resolving(struct backend_id *id, int status)
{
	struct id_device old = id->device;
	union ibv_gid local = id->path.local;
	int err;

	if (!status && !old.nic)
		status = hotplug_bind(id, &id->path.local, id->path.scope);
	if (infiniband_names_gid(&id->remote))
		local = port_gid_at(&local);
	else if (!status && adapter_is_infiniband())
		status = infiniband_find_lid(id);
	err = events_post_plain(id, status ? RDMA_CM_EVENT_ADDR_ERROR : RDMA_CM_EVENT_ADDR_RESOLVED,
				status);
	if (err || status) {
		id->device = old;
		id_set_state(id, ID_BOUND);
		return err;
	}
	id->hides_device = false;
	id->mtu = MIN(id->mtu, id->device.port.max_mtu);
	id->port.binding.gid = id->path.local;
	address_set_gid(&id->local, &local, id->path.scope);
	id_set_state(id, ID_ADDR_RESOLVED);
	return 0;
}

/* Each wait is a quarter of the time so far, which notices an answer soon and costs little. */
static void look_for_neighbour(struct timer *timer)
{
	struct backend_id *id = container_of(timer, struct backend_id, timer);
	uint64_t waited_ns = control_shard->timers.now_ns() - id->resolving_since_ns;

	if (neighbour_is_known(&id->path))
		id->neighbour_found(id, 0);
	else if (waited_ns >= id->resolving_limit_ns)
		id->neighbour_found(id, refuse(ETIMEDOUT, "the next hop does not answer"));
	else
		timer_start(
			&control_shard->timers, timer,
			MIN(waited_ns / 4 + 100 * NS_PER_US, id->resolving_limit_ns - waited_ns));
}

int resolve_neighbour(struct backend_id *id, int timeout_ms,
		      void (*found)(struct backend_id *id, int status))
{
	int err = process_start();

	if (err)
		return err;
	id_set_state(id, ID_RESOLVING);
	id->neighbour_found = found;
	id->timer.fire = look_for_neighbour;
	id->resolving_since_ns = control_shard->timers.now_ns();
	id->resolving_limit_ns = (uint32_t)timeout_ms * NS_PER_MS;
	look_for_neighbour(&id->timer);
	return 0;
}

static void address_found(struct backend_id *id, int status)
{
	finish_resolving(id, status);
}

/* Whatever goes wrong after the bind, the id stays bound, as on Linux. */
static int resolve_addr(struct backend_id *id, const struct sockaddr *src_addr,
			const struct sockaddr *dst_addr, int timeout_ms)
{
	union address src, dst;
	int err = 0;

	address_copy(&dst, dst_addr);
	if (!address_copy(&src, src_addr)) {
		src.any.sa_family = dst.any.sa_family;
		src.ib.sib_pkey = dst.any.sa_family == AF_IB ? dst.ib.sib_pkey : 0;
	}
	if ((id->state == ID_NEW ? &src : &id->local)->any.sa_family != dst.any.sa_family)
		return refuse(EINVAL, "the source and the destination have different families");
	if (id->state != ID_BOUND)
		err = bind_to(id, &src, true);
	if (!err)
		err = find_path(id, &dst);
	if (err)
		return err;
	if (infiniband_names_gid(&dst) || gid_is_multicast(&id->path.remote) ||
	    host_find(&id->path.remote, id->path.scope) >= 0)
		return finish_resolving(id, 0);
	return resolve_neighbour(id, timeout_ms, address_found);
}

int backend_resolve_addr(struct backend_id *id, const struct sockaddr *src,
			 const struct sockaddr *dst, int timeout_ms)
{
	return LOCKED(resolve_addr(id, src, dst, timeout_ms));
}
