/* Binding an id to an address and a port. */
#include "backend/user/user.h"
#include "base/sys.h"

/* IPv4 is family-only unless told otherwise, and IPv6 follows net.ipv6.bindv6only. */
static bool is_family_only_by_default(sa_family_t family)
{
	int fd, value = 0;

	if (family != AF_INET6)
		return family == AF_INET;
	fd = sys(socket, AF_INET6, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	sys(getsockopt, fd, IPPROTO_IPV6, IPV6_V6ONLY, &value, &(socklen_t){ sizeof(value) });
	sys(close, fd);
	return value;
}

static int choose_address(struct backend_id *id, const union address *address,
			  struct binding *binding)
{
	union ibv_gid gid = address_gid(&address->any);
	unsigned scope = address_scope(&address->any);
	int index, err = infiniband_names_gid(address) ? infiniband_find_local(address, &gid) : 0;

	if (err)
		return err;
	if (address_is_mapped(address))
		return refuse(EADDRNOTAVAIL, "an IPv4-mapped address must be given as AF_INET");
	if (gid_is_any(&gid))
		return 0;
	if (address->any.sa_family == AF_INET6 && gid_is_link_local(&gid) && !scope)
		return refuse(EINVAL, "a link-local address needs sin6_scope_id");
	index = host_adopt(&gid, scope);
	if (index == -EADDRNOTAVAIL && host.address_count >= ADDRESS_LIMIT)
		return refuse(EADDRNOTAVAIL, "%s is not among the first %d addresses of this host",
			      gid_text(&gid).text, ADDRESS_LIMIT);
	if (index == -EADDRNOTAVAIL)
		return refuse(EADDRNOTAVAIL, "%s is not an address of this host",
			      gid_text(&gid).text);
	if (index < 0)
		return index;
	binding->gid = gid;
	binding->scope = host_scope(host_address_at(index));
	/* As on Linux, loopback can be bound although no real device serves it. */
	if (gid_is_loopback(&gid) && devices.are_real)
		return 0;
	return hotplug_bind(id, &gid, scope);
}

static int choose_service(const struct backend_id *id, const union address *address,
			  struct binding *binding)
{
	binding->service_id = service_id_make(id->space, address_port(&address->any));
	if (address->any.sa_family != AF_IB)
		return 0;
	return service_id_select(id->space, be64toh(address->ib.sib_sid),
				 be64toh(address->ib.sib_sid_mask), &binding->service_id)
		       ? 0
		       : refuse(EPROTONOSUPPORT, "sib_sid is outside the id's port space");
}

static int take_port(struct backend_id *id, struct binding *binding, bool only_to_connect)
{
	int err;

	binding->is_family_only = id->has_family_only ? id->port.binding.is_family_only
						      : is_family_only_by_default(binding->family);
	id->port.binding = *binding;
	err = port_bind(&id->port, only_to_connect);
	if (!service_id_port(binding->service_id))
		return err;
	if (err == -EADDRINUSE)
		return refuse(EADDRINUSE, "another id has that address and port");
	if (err == -EADDRNOTAVAIL)
		return refuse(EADDRNOTAVAIL,
			      "another id has that port, and one of the two binds a wildcard");
	return err;
}

int bind_to(struct backend_id *id, const union address *address, bool only_to_connect)
{
	struct binding binding = { .family = address->any.sa_family };
	int err;

	if (id->state != ID_NEW)
		return refuse(EINVAL, "the id is already bound");
	err = choose_address(id, address, &binding);
	if (!err)
		err = choose_service(id, address, &binding);
	if (!err)
		err = take_port(id, &binding, only_to_connect);
	if (err) {
		id->device.nic = NULL;
		return err;
	}
	id->local = *address;
	if (infiniband_names_gid(address) && address->ib.sib_pkey)
		id->pkey = be16toh(address->ib.sib_pkey);
	address_set_service(&id->local, id->port.binding.service_id);
	id->path = (struct path){ .local = binding.gid, .scope = binding.scope };
	id_set_state(id, ID_BOUND);
	return 0;
}

/* On Linux a bind to loopback chooses no device. Ours does, except where that would do harm. */
static bool should_hide_device(const struct backend_id *id, bool may_be_libfabric)
{
	if (!gid_is_loopback(&id->path.local) || !id->device.nic)
		return false;
	if (manager.has_loopback_setting)
		return manager.hides_loopback_device;
	return may_be_libfabric && !id->device.nic->interface.is_loopback;
}

static int bind_for_program(struct backend_id *id, const union address *address,
			    bool may_be_libfabric)
{
	int err = bind_to(id, address, false);

	if (!err)
		id->hides_device = should_hide_device(id, may_be_libfabric);
	return err;
}

int backend_bind(struct backend_id *id, const struct sockaddr *address)
{
	union address copy;
	bool may_be_libfabric;

	address_copy(&copy, address);
	may_be_libfabric = libfabric_may_be_probing(&copy);
	return LOCKED(bind_for_program(id, &copy, may_be_libfabric));
}
