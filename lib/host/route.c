#include "host/route.h"

#include <netinet/ip.h>
#include <netinet/ip6.h>
#include <netinet/udp.h>

#include "base/log.h"
#include "base/sys.h"
#include "base/util.h"
#include "host/interfaces.h"
#include "wire/address.h"

static int socket_option(int fd, int level, int name)
{
	int value = 0;

	sys(getsockopt, fd, level, name, &value, &(socklen_t){ sizeof(value) });
	return value;
}

/* For kernels that do not tell a route's MTU, such as gVisor's. Returns bytes, or -errno. */
static int interface_mtu(const union ibv_gid *source)
{
	struct snapshot snapshot;
	int result = snapshot_take(&snapshot);

	if (result)
		return result;
	result = snapshot_mtu_bytes(&snapshot, source);
	snapshot_free(&snapshot);
	return result;
}

/* Connecting a UDP socket makes the kernel choose the route, and sends nothing. */
static int ask_kernel(int fd, const struct path *path, struct route *route)
{
	union address local = address_from_ip(&path->local, path->scope, 0);
	union address remote = address_from_ip(&path->remote, path->scope, IPPORT_DISCARD);
	bool is_ipv4 = gid_is_ipv4(&path->remote);
	int level = is_ipv4 ? IPPROTO_IP : IPPROTO_IPV6;
	int mtu, err = gid_is_any(&path->local) ? 0 : sys(bind, fd, &local, sizeof(local));

	if (!err)
		err = sys(connect, fd, &remote, sizeof(remote));
	if (!err)
		err = sys(getsockname, fd, &local, &(socklen_t){ sizeof(local) });
	if (err)
		return err;
	route->source = address_gid(&local.any);
	route->hop_limit = socket_option(fd, level, is_ipv4 ? IP_TTL : IPV6_UNICAST_HOPS);
	mtu = socket_option(fd, level, is_ipv4 ? IP_MTU : IPV6_MTU)
		      ?: interface_mtu(&route->source);
	route->mtu_bytes = mtu;
	return MIN(mtu, 0);
}

int route_find(const struct path *path, struct route *route)
{
	int err, fd = sys(socket, gid_is_ipv4(&path->remote) ? AF_INET : AF_INET6,
			  SOCK_DGRAM | SOCK_CLOEXEC, 0);

	if (fd < 0)
		return fd;
	err = ask_kernel(fd, path, route);
	sys(close, fd);
	return err;
}

bool route_warn_if_too_large(const struct path *path, size_t size)
{
	size_t ip_size = size + sizeof(struct udphdr) +
			 (gid_is_ipv4(&path->remote) ? sizeof(struct ip) : sizeof(struct ip6_hdr));
	struct route route;

	if (route_find(path, &route) || ip_size <= route.mtu_bytes)
		return false;
	log_warn("a packet of %zu bytes is lost, because the route from %s to %s has an MTU of %u; "
		 "use a path MTU of %u, or give that interface a device with urcm run --nic",
		 ip_size, gid_text(&path->local).text, gid_text(&path->remote).text,
		 route.mtu_bytes, 128U << mtu_within((int)route.mtu_bytes));
	return true;
}
