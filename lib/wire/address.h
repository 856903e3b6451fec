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

/* 0 for NULL, and for any other family. */
socklen_t address_size(const struct sockaddr *address);

/* Read no more of @from than its family has. False if address_size() is 0. */
bool address_copy(union address *to, const struct sockaddr *from);

/* AF_INET or AF_INET6, as the GID says. */
union address address_from_ip(const union ibv_gid *gid, unsigned scope, uint16_t port);

/* An IPv4 address in AF_INET6 form, which the RDMA CM of Linux takes for neither. */
static inline bool address_is_mapped(const union address *address)
{
	return address->any.sa_family == AF_INET6 && IN6_IS_ADDR_V4MAPPED(&address->v6.sin6_addr);
}

/* The same address as AF_INET if it is mapped; and as a socket of @family shows it. */
union address address_unmapped(const union address *address);
union address address_in_family(const union address *address, int family);

/* Of IP addresses with their ports. */
bool address_equal(const union address *a, const union address *b);

/* Read and write one as the socket calls do. They return 0 or -errno. */
int address_take(union address *to, int family, const struct sockaddr *from, socklen_t size);
int address_give(const union address *from, struct sockaddr *to, socklen_t *size);

union ibv_gid address_gid(const struct sockaddr *address);

/* The interface of a link-local address or group, if it names one; else 0. */
unsigned address_scope(const struct sockaddr *address);

/* In host byte order. */
uint16_t address_port(const struct sockaddr *address);

/* Each changes only that. The GID is of the address's own IP version, if it has one. */
void address_set_gid(union address *address, const union ibv_gid *gid, unsigned scope);
void address_set_service(union address *address, uint64_t service_id);

struct address_text {
	char text[INET6_ADDRSTRLEN + sizeof("[]:65535")];
};

/* As 10.0.0.1:7471 or [fd00::1]:7471, for use as an argument like gid_text(). */
struct address_text address_text(const struct sockaddr *address);
