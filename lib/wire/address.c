#include "wire/address.h"

#include <errno.h>
#include <stdio.h>

#include "base/util.h"
#include "wire/service.h"

socklen_t address_size(const struct sockaddr *address)
{
	switch (address ? address->sa_family : AF_UNSPEC) {
	case AF_INET:
		return sizeof(struct sockaddr_in);
	case AF_INET6:
		return sizeof(struct sockaddr_in6);
	case AF_IB:
		return sizeof(struct sockaddr_ib);
	default:
		return 0;
	}
}

bool address_copy(union address *to, const struct sockaddr *from)
{
	socklen_t size = address_size(from);

	memset(to, 0, sizeof(*to));
	if (size)
		memcpy(to, from, size);
	return size != 0;
}

union address address_from_ip(const union ibv_gid *gid, unsigned scope, uint16_t port)
{
	union address address = { .ib.sib_family = gid_is_ipv4(gid) ? AF_INET : AF_INET6 };

	address_set_gid(&address, gid, scope);
	address_set_service(&address, port);
	return address;
}

union ibv_gid address_gid(const struct sockaddr *from)
{
	union address address;
	union ibv_gid gid;

	address_copy(&address, from);
	if (address.any.sa_family == AF_INET)
		return gid_from_ipv4(&address.v4.sin_addr);
	memcpy(&gid,
	       address.any.sa_family == AF_IB ? address.ib.sib_addr.sib_raw
					      : address.v6.sin6_addr.s6_addr,
	       sizeof(gid));
	return gid;
}

unsigned address_scope(const struct sockaddr *from)
{
	union ibv_gid gid = address_gid(from);
	union address address;

	address_copy(&address, from);
	if (address.any.sa_family != AF_INET6 || !gid_needs_scope(&gid))
		return 0;
	return address.v6.sin6_scope_id;
}

uint16_t address_port(const struct sockaddr *from)
{
	union address address;

	address_copy(&address, from);
	if (address.any.sa_family == AF_IB)
		return service_id_port(be64toh(address.ib.sib_sid));
	return ntohs(address.v4.sin_port); /* IPv6 has it in the same place */
}

void address_set_gid(union address *address, const union ibv_gid *gid, unsigned scope)
{
	if (address->any.sa_family == AF_INET) {
		memcpy(&address->v4.sin_addr, &gid->raw[GID_IPV4_OFFSET],
		       sizeof(address->v4.sin_addr));
	} else if (address->any.sa_family == AF_INET6) {
		memcpy(&address->v6.sin6_addr, gid, sizeof(*gid));
		address->v6.sin6_scope_id = gid_needs_scope(gid) ? scope : 0;
	} else {
		memcpy(&address->ib.sib_addr, gid, sizeof(*gid));
	}
}

void address_set_service(union address *address, uint64_t service_id)
{
	if (address->any.sa_family == AF_IB) {
		address->ib.sib_sid = htobe64(service_id);
		address->ib.sib_sid_mask = UINT64_MAX;
	} else {
		address->v4.sin_port = htons(service_id_port(service_id));
	}
}

union address address_unmapped(const union address *address)
{
	union ibv_gid gid = address_gid(&address->any);

	return address_is_mapped(address) ? address_from_ip(&gid, 0, address_port(&address->any))
					  : *address;
}

union address address_in_family(const union address *address, int family)
{
	union address mapped = { .ib.sib_family = AF_INET6 };
	union ibv_gid gid = address_gid(&address->any);

	if (family != AF_INET6 || address->any.sa_family != AF_INET)
		return *address;
	address_set_gid(&mapped, &gid, 0);
	address_set_service(&mapped, address_port(&address->any));
	return mapped;
}

bool address_equal(const union address *a, const union address *b)
{
	union ibv_gid first = address_gid(&a->any), second = address_gid(&b->any);

	return gid_equal(&first, &second) && address_port(&a->any) == address_port(&b->any) &&
	       address_scope(&a->any) == address_scope(&b->any);
}

int address_take(union address *to, int family, const struct sockaddr *from, socklen_t size)
{
	if (!from)
		return -EFAULT;
	if (size < sizeof(from->sa_family) || size < address_size(from))
		return -EINVAL;
	return from->sa_family == family && address_copy(to, from) ? 0 : -EAFNOSUPPORT;
}

int address_give(const union address *from, struct sockaddr *to, socklen_t *size)
{
	if (!to || !size)
		return -EFAULT;
	memcpy(to, from, MIN(*size, address_size(&from->any)));
	*size = address_size(&from->any);
	return 0;
}

struct address_text address_text(const struct sockaddr *address)
{
	union ibv_gid gid = address_gid(address);
	struct address_text out;

	snprintf(out.text, sizeof(out.text), gid_is_ipv4(&gid) ? "%s:%u" : "[%s]:%u",
		 gid_text(&gid).text, address_port(address));
	return out;
}
