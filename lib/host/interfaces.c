#include "host/interfaces.h"

#include <linux/if.h> /* IFF_LOWER_UP */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/ioctl.h>

#include "base/log.h"
#include "base/sys.h"
#include "host/default_route.h"
#include "wire/address.h"

enum { ROCE_OVERHEAD = 96 }; /* what Linux allows for the headers */

enum ibv_mtu mtu_within(int bytes)
{
	enum ibv_mtu mtu = IBV_MTU_4096;

	while (mtu > IBV_MTU_256 && (128 << mtu) > bytes - ROCE_OVERHEAD)
		mtu--;
	return mtu;
}

/* The errno alone, such as EAFNOSUPPORT or EPERM, would not tell the user what is missing. */
static int blame_netlink(int err)
{
	static atomic_flag has_warned = ATOMIC_FLAG_INIT;

	if (err == -ENOMEM || err == -EMFILE || err == -ENFILE)
		return err;
	if (!atomic_flag_test_and_set(&has_warned))
		log_warn("cannot list the network interfaces, because netlink (AF_NETLINK, "
			 "NETLINK_ROUTE) is unavailable: %s",
			 error_text(err));
	return err;
}

int snapshot_take(struct snapshot *snapshot)
{
	int err, cancel_state;

	snapshot->fd = sys(socket, AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	if (snapshot->fd < 0)
		return snapshot->fd;
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	err = sys_result(getifaddrs(&snapshot->list));
	pthread_setcancelstate(cancel_state, NULL);
	if (!err)
		return 0;
	sys(close, snapshot->fd);
	return blame_netlink(err);
}

void snapshot_free(struct snapshot *snapshot)
{
	freeifaddrs(snapshot->list);
	sys(close, snapshot->fd);
}

/* An IPv4 address may be listed under a label, such as eth0:1. */
static int name_length(const struct ifaddrs *entry)
{
	return (int)strcspn(entry->ifa_name, ":");
}

static bool is_on(const struct ifaddrs *entry, const char *name)
{
	return strncmp(entry->ifa_name, name, name_length(entry)) == 0 && !name[name_length(entry)];
}

static bool is_ip(const struct ifaddrs *entry)
{
	return entry->ifa_addr &&
	       (entry->ifa_addr->sa_family == AF_INET || entry->ifa_addr->sa_family == AF_INET6);
}

static enum address_rank rank_of(const struct ifaddrs *entry)
{
	union ibv_gid gid = address_gid(entry->ifa_addr);

	return address_rank(&gid);
}

/* IFF_RUNNING follows the carrier up to a second late, and some sandboxes report nothing else. */
static bool has_carrier(const struct ifaddrs *entry)
{
	return entry->ifa_flags & IFF_UP && entry->ifa_flags & (IFF_LOWER_UP | IFF_RUNNING);
}

static bool is_external(const struct ifaddrs *entry)
{
	return has_carrier(entry) && !(entry->ifa_flags & IFF_LOOPBACK);
}

static struct interface describe(const struct snapshot *snapshot, const struct ifaddrs *entry)
{
	struct interface interface = { .is_up = entry->ifa_flags & IFF_UP,
				       .has_carrier = has_carrier(entry),
				       .is_loopback = entry->ifa_flags & IFF_LOOPBACK };
	struct ifreq request = { 0 };

	snprintf(interface.name, sizeof(interface.name), "%.*s", name_length(entry),
		 entry->ifa_name);
	memcpy(request.ifr_name, interface.name, sizeof(interface.name));
	if (sys(ioctl, snapshot->fd, SIOCGIFINDEX, &request))
		return (struct interface){ 0 };
	interface.index = request.ifr_ifindex;
	interface.mtu_bytes = sys(ioctl, snapshot->fd, SIOCGIFMTU, &request) ? 0 : request.ifr_mtu;
	interface.mtu = mtu_within(interface.mtu_bytes);
	if (!sys(ioctl, snapshot->fd, SIOCGIFHWADDR, &request))
		memcpy(&interface.mac, request.ifr_hwaddr.sa_data, sizeof(interface.mac));
	return interface;
}

struct interface snapshot_interface(const struct snapshot *snapshot, const char *name)
{
	for (const struct ifaddrs *entry = snapshot->list; entry; entry = entry->ifa_next)
		if (is_on(entry, name))
			return describe(snapshot, entry);
	return (struct interface){ 0 };
}

static bool has_address(const struct ifaddrs *entry, const union ibv_gid *gid)
{
	union ibv_gid own = address_gid(entry->ifa_addr);

	return gid_equal(&own, gid) || (gid_is_loopback(&own) && gid_is_loopback(gid));
}

int snapshot_mtu_bytes(const struct snapshot *snapshot, const union ibv_gid *gid)
{
	for (const struct ifaddrs *entry = snapshot->list; entry; entry = entry->ifa_next)
		if (is_ip(entry) && has_address(entry, gid))
			return describe(snapshot, entry).mtu_bytes;
	return 0;
}

static struct ifreq name_of_default_route(const struct snapshot *snapshot)
{
	struct ifreq request = { .ifr_ifindex = (int)default_route_interface() };

	sys(ioctl, snapshot->fd, SIOCGIFNAME, &request);
	return request;
}

/* Lower is better. */
static unsigned cost_as_main(const struct ifaddrs *entry, const char *routed)
{
	if (entry->ifa_flags & IFF_LOOPBACK)
		return 1 + RANK_COUNT;
	return is_on(entry, routed) ? 0 : 1 + rank_of(entry);
}

struct interface snapshot_main_interface(const struct snapshot *snapshot)
{
	struct ifreq routed = name_of_default_route(snapshot);
	const struct ifaddrs *best = NULL;

	for (const struct ifaddrs *entry = snapshot->list; entry; entry = entry->ifa_next)
		if (is_ip(entry) && has_carrier(entry) &&
		    (!best ||
		     cost_as_main(entry, routed.ifr_name) < cost_as_main(best, routed.ifr_name)))
			best = entry;
	return best ? describe(snapshot, best) : (struct interface){ 0 };
}

static unsigned host_bits_of(const struct ifaddrs *entry)
{
	union ibv_gid mask = address_gid(entry->ifa_netmask ?: entry->ifa_addr);

	return mask.global.interface_id ? __builtin_ctzll(be64toh(mask.global.interface_id)) : 64;
}

enum { PLACE_FIRST, PLACE_EXTERNAL, PLACE_LAST, PLACE_COUNT };

static unsigned order_of(const struct ifaddrs *entry, const char *first)
{
	unsigned place = is_external(entry) ? PLACE_EXTERNAL : PLACE_LAST;

	return rank_of(entry) * PLACE_COUNT + (is_on(entry, first) ? PLACE_FIRST : place);
}

/* 127.0.0.1 or ::1. */
static bool is_localhost(const struct ifaddrs *entry)
{
	union ibv_gid gid = address_gid(entry->ifa_addr);
	union ibv_gid ipv4 = gid_from_ipv4(&(uint32_t){ htonl(INADDR_LOOPBACK) });

	return gid_is_ipv4(&gid) ? gid_equal(&gid, &ipv4) : gid_is_loopback(&gid);
}

unsigned snapshot_addresses(const struct snapshot *snapshot, const char *first,
			    struct host_address *addresses)
{
	unsigned count = 0;

	for (unsigned order = 0; order < RANK_COUNT * PLACE_COUNT; order++) {
		for (const struct ifaddrs *entry = snapshot->list; entry; entry = entry->ifa_next) {
			struct interface interface;

			if (!is_ip(entry) || order_of(entry, first) != order ||
			    count >= (is_localhost(entry) ? HOST_MAX_ADDRESSES : ADDRESS_LIMIT))
				continue;
			interface = describe(snapshot, entry);
			if (interface.index)
				addresses[count++] =
					(struct host_address){ address_gid(entry->ifa_addr),
							       interface.index, host_bits_of(entry),
							       interface.mtu, is_external(entry) };
		}
	}
	return count;
}
