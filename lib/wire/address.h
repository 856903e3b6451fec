/* The socket addresses that an id can have: AF_INET, AF_INET6 and AF_IB. */
#pragma once

#include <rdma/ib.h>

#include "wire/gid.h"

union address {
	struct sockaddr any;
	struct sockaddr_in v4;
	struct sockaddr_in6 v6;
	struct sockaddr_ib ib;
};

/* The size of the family's structure, or 0 for NULL or an unsupported family. */
socklen_t address_size(const struct sockaddr *address);

/* Copy address_size() bytes and zero the rest. Returns false if that size is 0. */
bool address_copy(union address *to, const struct sockaddr *from);

/* An AF_INET address if the GID is IPv4, else an AF_INET6 one. */
union address address_from_ip(const union ibv_gid *gid, unsigned scope, uint16_t port);

/* Whether it is an IPv4 address in AF_INET6 form. Linux's RDMA CM treats that as neither. */
static inline bool address_is_mapped(const union address *address)
{
	return address->any.sa_family == AF_INET6 && IN6_IS_ADDR_V4MAPPED(&address->v6.sin6_addr);
}

/* Convert a mapped address to AF_INET; and convert an address for a socket of @family. */
union address address_unmapped(const union address *address);
union address address_in_family(const union address *address, int family);

/* Compare two IP addresses, including their ports and scopes. */
bool address_equal(const union address *a, const union address *b);

/* Copy an address from or to the program as socket calls do. Each returns 0 or -errno. */
int address_take(union address *to, int family, const struct sockaddr *from, socklen_t size);
int address_give(const union address *from, struct sockaddr *to, socklen_t *size);

union ibv_gid address_gid(const struct sockaddr *address);

/*
 * The interface of a link-local IPv6 address or group, if it names one; else 0. AF_IB names none:
 * Linux ignores sib_scope_id, and libfabric puts a port number there.
 */
unsigned address_scope(const struct sockaddr *address);

/* In host byte order. */
uint16_t address_port(const struct sockaddr *address);

/* Each sets one part of the address. For an IP address, @gid must be of the same IP version. */
void address_set_gid(union address *address, const union ibv_gid *gid, unsigned scope);
void address_set_service(union address *address, uint64_t service_id);

struct address_text {
	char text[INET6_ADDRSTRLEN + sizeof("[]:65535")];
};

/* As 10.0.0.1:7471 or [fd00::1]:7471, for use as an argument like gid_text(). */
struct address_text address_text(const struct sockaddr *address);
