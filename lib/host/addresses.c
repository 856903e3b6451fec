#include "host/addresses.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <pthread.h>
#include <sys/ioctl.h>

#include "base/sys.h"
#include "wire/address.h"

enum {
	ROCE_OVERHEAD = 96, /* what Linux allows for the headers */
};

/* In the order that new addresses enter the table. */
enum rank {
	RANK_IPV4,
	RANK_IPV4_LOOPBACK,
	RANK_IPV6,
	RANK_IPV6_LOOPBACK,
	RANK_LINK_LOCAL,
	RANK_COUNT
};

static enum ibv_mtu mtu_within(int link_mtu)
{
	enum ibv_mtu mtu = IBV_MTU_4096;

	while (mtu > IBV_MTU_256 && (128 << mtu) > link_mtu - ROCE_OVERHEAD)
		mtu--;
	return mtu;
}

static enum rank rank_of(const union ibv_gid *gid)
{
	if (gid_is_link_local(gid))
		return RANK_LINK_LOCAL;
	return (gid_is_ipv4(gid) ? RANK_IPV4 : RANK_IPV6) + gid_is_loopback(gid);
}

static int search(struct host *host, const union ibv_gid *gid, unsigned scope)
{
	bool is_scoped = scope && gid_is_link_local(gid);

	for (int i = 0; i < HOST_MAX_ADDRESSES; i++)
		if (host->table[i].ifindex && gid_equal(&host->table[i].gid, gid) &&
		    (!is_scoped || host->table[i].ifindex == scope))
			return i;
	return -EADDRNOTAVAIL;
}

static int enter(struct host *host, const struct host_address *address)
{
	for (int i = 0; i < HOST_MAX_ADDRESSES; i++) {
		if (!host->table[i].ifindex) {
			host->table[i] = *address;
			return i;
		}
	}
	return -ENOSPC;
}

/* @fd is any socket. False for what is no usable IP address. */
static bool describe(int fd, const struct ifaddrs *entry, struct host_address *address)
{
	struct ifreq request = { 0 };

	if (!entry->ifa_addr || !(entry->ifa_flags & IFF_UP) ||
	    (entry->ifa_addr->sa_family != AF_INET && entry->ifa_addr->sa_family != AF_INET6))
		return false;
	strncpy(request.ifr_name, entry->ifa_name, sizeof(request.ifr_name) - 1);
	if (sys(ioctl, fd, SIOCGIFINDEX, &request))
		return false;
	*address = (struct host_address){ address_gid(entry->ifa_addr), request.ifr_ifindex };
	address->mtu =
		sys(ioctl, fd, SIOCGIFMTU, &request) ? IBV_MTU_256 : mtu_within(request.ifr_mtu);
	return true;
}

static bool is_ipv4_loopback(const union ibv_gid *gid)
{
	return rank_of(gid) == RANK_IPV4_LOOPBACK;
}

/* Keep the entries of @found that are in the table where they are, and add the others by rank. */
static void merge(struct host *host, const struct host_address *found, size_t count)
{
	bool stays[HOST_MAX_ADDRESSES] = { false };

	for (size_t i = 0; i < count; i++) {
		int index = search(host, &found[i].gid, found[i].ifindex);

		if (index >= 0) {
			host->table[index] = found[i];
			stays[index] = true;
		}
	}
	for (size_t i = 0; i < HOST_MAX_ADDRESSES; i++)
		if (!stays[i] && !is_ipv4_loopback(&host->table[i].gid))
			host->table[i] = (struct host_address){ 0 };
	for (enum rank rank = 0; rank < RANK_COUNT; rank++)
		for (size_t i = 0; i < count; i++)
			if (rank_of(&found[i].gid) == rank &&
			    search(host, &found[i].gid, found[i].ifindex) < 0)
				enter(host, &found[i]);
}

static void update(struct host *host, const struct host_address *found, size_t count)
{
	struct host_address old[HOST_MAX_ADDRESSES];

	memcpy(old, host->table, sizeof(old));
	merge(host, found, count);
	for (size_t i = 0; i < HOST_MAX_ADDRESSES; i++)
		host->has_changed |= !gid_equal(&old[i].gid, &host->table[i].gid);
	host->is_filled = true;
	shard_defer(host->shard, &host->notice);
}

int host_refresh(struct host *host)
{
	struct host_address found[2 * HOST_MAX_ADDRESSES];
	int err, cancel_state, fd = sys(socket, AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	struct ifaddrs *list;
	size_t count = 0;

	if (fd < 0)
		return fd;
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	err = sys_result(getifaddrs(&list));
	pthread_setcancelstate(cancel_state, NULL);
	if (!err) {
		for (const struct ifaddrs *entry = list; entry && count < ARRAY_SIZE(found);
		     entry = entry->ifa_next)
			count += describe(fd, entry, &found[count]);
		freeifaddrs(list);
		update(host, found, count);
	}
	sys(close, fd);
	return err;
}

const struct host_address *host_address_at(struct host *host, unsigned index)
{
	if (!host->is_filled)
		host_refresh(host);
	return index < HOST_MAX_ADDRESSES && host->table[index].ifindex ? &host->table[index]
									: NULL;
}

int host_find(struct host *host, const union ibv_gid *gid, unsigned scope)
{
	if (!host->is_filled)
		host_refresh(host);
	return search(host, gid, scope);
}

static int adopt_loopback_alias(struct host *host, const union ibv_gid *gid)
{
	union ibv_gid localhost = gid_from_ipv4(&(uint32_t){ htonl(INADDR_LOOPBACK) });
	int index = search(host, &localhost, 0);

	if (index < 0)
		return index;
	return enter(host, &(struct host_address){ *gid, host->table[index].ifindex,
						   host->table[index].mtu });
}

int host_adopt(struct host *host, const union ibv_gid *gid, unsigned scope)
{
	int index = host_find(host, gid, scope);

	if (index < 0) {
		int err = host_refresh(host);

		index = err ? err : search(host, gid, scope);
	}
	return index == -EADDRNOTAVAIL && is_ipv4_loopback(gid) ? adopt_loopback_alias(host, gid)
								: index;
}

static int socket_option(int fd, int level, int name)
{
	int value = 0;

	sys(getsockopt, fd, level, name, &value, &(socklen_t){ sizeof(value) });
	return value;
}

/* Connecting a UDP socket makes the kernel choose the route, and sends nothing. */
static int ask_kernel(int fd, struct path *path, enum ibv_mtu *mtu)
{
	union address local = address_from_ip(&path->local, path->scope, 0);
	union address remote = address_from_ip(&path->remote, path->scope, IPPORT_DISCARD);
	bool is_ipv4 = gid_is_ipv4(&path->remote);
	int level = is_ipv4 ? IPPROTO_IP : IPPROTO_IPV6;
	int err = gid_is_any(&path->local) ? 0 : sys(bind, fd, &local, sizeof(local));

	if (!err)
		err = sys(connect, fd, &remote, sizeof(remote));
	if (!err)
		err = sys(getsockname, fd, &local, &(socklen_t){ sizeof(local) });
	if (err)
		return err;
	path->local = address_gid(&local.any);
	path->hop_limit = socket_option(fd, level, is_ipv4 ? IP_TTL : IPV6_UNICAST_HOPS);
	*mtu = mtu_within(socket_option(fd, level, is_ipv4 ? IP_MTU : IPV6_MTU));
	return 0;
}

/* Like Linux, take a link-local address without a scope to be on the first link that fits. */
static unsigned guess_scope(struct host *host, const union ibv_gid *gid)
{
	int index = host_find(host, gid, 0);

	for (int i = 0; index < 0 && i < HOST_MAX_ADDRESSES; i++)
		if (host->table[i].ifindex && gid_is_link_local(&host->table[i].gid))
			index = i;
	return index < 0 ? 0 : host->table[index].ifindex;
}

/* A route to one of our own addresses changes only with them, and so is remembered. */
static int find_route(struct host *host, struct path *path, enum ibv_mtu *mtu)
{
	int err, fd, index = host_find(host, &path->remote, path->scope);
	struct host_address *own = index < 0 ? NULL : &host->table[index];
	bool chooses_source = gid_is_any(&path->local);

	if (own && own->route_hop_limit &&
	    (chooses_source || gid_equal(&path->local, &own->route_source))) {
		path->local = own->route_source;
		path->hop_limit = own->route_hop_limit;
		return 0;
	}
	fd = sys(socket, gid_is_ipv4(&path->remote) ? AF_INET : AF_INET6, SOCK_DGRAM | SOCK_CLOEXEC,
		 0);
	err = fd < 0 ? fd : ask_kernel(fd, path, mtu);
	sys(close, fd);
	if (!err && own && chooses_source) {
		own->route_source = path->local;
		own->route_hop_limit = path->hop_limit;
	}
	return err;
}

int host_route(struct host *host, struct path *path, enum ibv_mtu *mtu)
{
	int index;

	if (!path->scope && gid_needs_scope(&path->remote))
		path->scope = guess_scope(host, &path->remote);
	index = find_route(host, path, mtu);
	if (!index)
		index = host_adopt(host, &path->local, path->scope);
	if (index < 0)
		return index;

	index = (is_ipv4_loopback(&path->remote) ? host_adopt : host_find)(host, &path->remote,
									   path->scope);
	path->peer = index < 0 || host->forces_wire ? PEER_OTHER_HOST : PEER_UNKNOWN;
	/* The route to our own address is through lo, but Linux takes the interface's MTU. */
	if (index >= 0)
		*mtu = host->table[index].mtu;
	return 0;
}
