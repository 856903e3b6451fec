/* The doctor's checks that make RDMA calls. */
#include <ifaddrs.h>
#include <net/if.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/util.h"
#include "echo.h"

enum { TIMEOUT_MS = 2000 };

static bool examine_devices(report_fn *report)
{
	struct ibv_context **contexts = rdma_get_devices(NULL);

	if (!contexts) {
		report(false, "device",
		       "none can be opened: %s; see 'ibv_devinfo', or try --device soft",
		       strerror(errno));
		return false;
	}
	for (struct ibv_context **context = contexts; *context; context++) {
		struct ibv_port_attr port;

		for (uint8_t number = 1; !ibv_query_port(*context, number, &port); number++)
			report(true, "device", "%s port %u: %s, %s, MTU %d",
			       (*context)->device->name, number, ibv_port_state_str(port.state),
			       port.link_layer == IBV_LINK_LAYER_ETHERNET ? "Ethernet"
									  : "InfiniBand",
			       128 << port.active_mtu);
	}
	rdma_free_devices(contexts);
	return true;
}

static int interface_mtu(const char *name)
{
	int fd = socket(AF_INET, SOCK_DGRAM, 0);
	struct ifreq request = { 0 };

	strncpy(request.ifr_name, name, sizeof(request.ifr_name) - 1);
	ioctl(fd, SIOCGIFMTU, &request);
	close(fd);
	return request.ifr_mtu;
}

/* Returns the name of the device that has @address, or NULL. Binding shows it without sending. */
static const char *device_at(struct sockaddr *address)
{
	const char *name = NULL;
	struct rdma_cm_id *id;

	if (rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP))
		return NULL;
	if (!rdma_bind_addr(id, address) && id->verbs)
		name = id->verbs->device->name;
	rdma_destroy_id(id);
	return name;
}

/* Sets *own to the self-test's address: loopback, or the first that belongs to a real device. */
static void examine_addresses(bool is_real, union address *own, report_fn *report)
{
	struct ifaddrs *list = NULL;

	if (getifaddrs(&list))
		report(false, "address", "cannot be listed: %s", strerror(errno));
	for (const struct ifaddrs *entry = list; entry; entry = entry->ifa_next) {
		const char *device;
		union ibv_gid gid;

		if (!(entry->ifa_flags & IFF_UP) || !address_size(entry->ifa_addr))
			continue;
		gid = address_gid(entry->ifa_addr);
		device = device_at(entry->ifa_addr);
		report(true, "address", "%s on %s, MTU %d: %s", gid_text(&gid).text,
		       entry->ifa_name, interface_mtu(entry->ifa_name),
		       device ? device : "no device");
		if (!own->any.sa_family && (is_real ? device != NULL : gid_is_loopback(&gid)))
			address_copy(own, entry->ifa_addr);
	}
	freeifaddrs(list);
}

static void examine_route(union address *to, report_fn *report)
{
	struct gid_text name = gid_text((union ibv_gid[]){ address_gid(&to->any) });
	struct rdma_cm_id *id;

	if (rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP)) {
		report(false, "route", "no id can be made: %s", strerror(errno));
		return;
	}
	if (rdma_resolve_addr(id, NULL, &to->any, TIMEOUT_MS) || rdma_resolve_route(id, TIMEOUT_MS))
		report(false, "route", "to %s: %s; see 'ip route get %s' and 'ip neighbour'",
		       name.text,
		       errno == ETIMEDOUT ? "the next hop does not answer" : strerror(errno),
		       name.text);
	else
		report(true, "route", "to %s from %s on %s, path MTU %d", name.text,
		       gid_text((union ibv_gid[]){ address_gid(rdma_get_local_addr(id)) }).text,
		       id->verbs->device->name,
		       id->route.num_paths ? 128 << id->route.path_rec->mtu : 0);
	rdma_destroy_id(id);
}

void examine(const char *host, bool is_real, char own_host[NI_MAXHOST], report_fn *report)
{
	union address own = { 0 }, remote;
	const char *failure = host ? echo_resolve(host, 0, &remote) : NULL;

	if (!examine_devices(report))
		return;
	examine_addresses(is_real, &own, report);
	if (failure)
		report(false, "route", "to %s: %s", host, failure);
	else if (host || own.any.sa_family)
		examine_route(host ? &remote : &own, report);

	if (own.any.sa_family)
		getnameinfo(&own.any, address_size(&own.any), own_host, NI_MAXHOST, NULL, 0,
			    NI_NUMERICHOST);
	else
		report(false, "self-test", "%s",
		       is_real ? "no address belongs to a device; give its interface one, or try "
				 "--device soft"
			       : "there is no loopback address; run 'ip link set lo up'");
}
