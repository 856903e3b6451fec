#include "backend/user/binding.h"

#include <rdma/ib.h>

#include "host/addresses.h"

struct destination destination_of(const struct mad *request, const union ibv_gid *gid,
				  unsigned scope)
{
	struct ip_header header;

	ip_header_decode(&header, request->private_data);
	return (struct destination){ .service_id = request->service_id,
				     .gid = host_port_address(gid, scope),
				     .ip = header.dst,
				     .ip_version = header.ip_version,
				     .scope = scope };
}

static bool is_at(const struct binding *binding, const union ibv_gid *gid, uint32_t scope)
{
	return gid_equal(&binding->gid, gid) &&
	       (!binding->scope || !scope || binding->scope == scope);
}

/*
 * On Ethernet a GID is an IP address, so an AF_IB binding conflicts with the IP binding of the same
 * one.
 */
int binding_conflict(const struct binding *a, const struct binding *b)
{
	if (a->is_family_only && b->is_family_only && a->family != b->family)
		return 0;
	if (gid_is_any(&a->gid) || gid_is_any(&b->gid))
		return -EADDRNOTAVAIL;
	if (adapter_is_infiniband() && (a->family == AF_IB) != (b->family == AF_IB))
		return 0;
	return is_at(a, &b->gid, b->scope) ? -EADDRINUSE : 0;
}

bool binding_accepts(const struct binding *binding, const struct destination *destination)
{
	bool is_wildcard = gid_is_any(&binding->gid);

	if (binding->family == AF_IB)
		return is_wildcard || is_at(binding, &destination->gid, destination->scope);
	if (!destination->ip_version)
		return false;
	if (!is_wildcard)
		return is_at(binding, &destination->ip, destination->scope);
	return !binding->is_family_only ||
	       (binding->family == AF_INET) == (destination->ip_version == 4);
}
