/* Names to addresses, by way of getaddrinfo(3). */
#include <netdb.h>
#include <stdlib.h>

#include "api/api.h"
#include "wire/address.h"
#include "wire/packet.h"
#include "wire/service.h"

EXPORT void rdma_freeaddrinfo(struct rdma_addrinfo *res)
{
	for (struct rdma_addrinfo *next; res; res = next) {
		next = res->ai_next;
		free(res->ai_src_addr);
		free(res->ai_dst_addr);
		free(res->ai_src_canonname);
		free(res->ai_dst_canonname);
		free(res->ai_route);
		free(res->ai_connect);
		free(res);
	}
}

static int set_address(struct sockaddr **to, socklen_t *to_size, const void *from, socklen_t size)
{
	if (!size)
		return 0;
	if (!from)
		return refuse(EINVAL, "the hints have an address that is NULL, of length %u", size);
	*to = malloc(size);
	if (!*to)
		return -ENOMEM;
	memcpy(*to, from, size);
	*to_size = size;
	return 0;
}

static bool wants_ib(const struct rdma_addrinfo *hints)
{
	return hints->ai_family == AF_IB && hints->ai_flags & RAI_FAMILY &&
	       hints->ai_flags & RAI_NUMERICHOST;
}

/* A QP type and a port space that disagree make getaddrinfo fail, as they should. */
static struct addrinfo socket_hints(const struct rdma_addrinfo *hints)
{
	struct addrinfo socket = { .ai_family = hints->ai_family == AF_IB ? AF_UNSPEC
									  : hints->ai_family };
	enum rdma_port_space space = hints->ai_port_space;

	socket.ai_flags = (hints->ai_flags & RAI_PASSIVE ? AI_PASSIVE : 0) |
			  (hints->ai_flags & RAI_NUMERICHOST ? AI_NUMERICHOST : 0);
	if (hints->ai_qp_type)
		socket.ai_socktype = hints->ai_qp_type == IBV_QPT_UD ? SOCK_DGRAM : SOCK_STREAM;
	if (space == RDMA_PS_TCP)
		socket.ai_protocol = IPPROTO_TCP;
	else if (space == RDMA_PS_UDP || space == RDMA_PS_IPOIB)
		socket.ai_protocol = IPPROTO_UDP;
	return socket;
}

/* For port 0 the service id's mask leaves the port out, so that a bind chooses one. */
static union address as_ib(const struct sockaddr *ip, enum rdma_port_space space)
{
	union address address = { .ib = { .sib_family = AF_IB,
					  .sib_pkey = PKEY_DEFAULT,
					  .sib_scope_id = address_scope(ip) } };
	union ibv_gid gid = address_gid(ip);

	if (!gid_is_any(&gid))
		address_set_gid(&address, &gid, 0);
	address_set_service(&address, service_id_make(space, address_port(ip)));
	if (!address_port(ip))
		address.ib.sib_sid_mask = htobe64(RDMA_IB_IP_PS_MASK);
	return address;
}

static int convert_result(const struct addrinfo *found, const struct rdma_addrinfo *hints,
			  struct rdma_addrinfo *info)
{
	bool is_datagram = found->ai_socktype == SOCK_DGRAM;
	union address address;

	if (!info->ai_qp_type)
		info->ai_qp_type = is_datagram ? IBV_QPT_UD : IBV_QPT_RC;
	if (!info->ai_port_space)
		info->ai_port_space = is_datagram ? RDMA_PS_UDP : RDMA_PS_TCP;
	if (wants_ib(hints))
		address = as_ib(found->ai_addr, info->ai_port_space);
	else
		address_copy(&address, found->ai_addr);
	info->ai_family = address.any.sa_family;
	info->ai_flags = hints->ai_flags & RAI_PASSIVE;
	if (hints->ai_flags & RAI_PASSIVE)
		return set_address(&info->ai_src_addr, &info->ai_src_len, &address,
				   address_size(&address.any));
	return set_address(&info->ai_dst_addr, &info->ai_dst_len, &address,
			   address_size(&address.any));
}

/* Stands for NULL, which is not the same as zeros: getaddrinfo() then assumes AI_ADDRCONFIG. */
static const struct rdma_addrinfo no_hints;

/* Returns 0 or -errno, and sets *eai if the lookup itself has failed. */
static int look_up(const char *node, const char *service, const struct rdma_addrinfo *hints,
		   struct rdma_addrinfo *info, int *eai)
{
	struct addrinfo socket = socket_hints(hints), *found;
	int err;

	*info = (struct rdma_addrinfo){ .ai_flags = hints->ai_flags,
					.ai_family = hints->ai_family,
					.ai_qp_type = hints->ai_qp_type,
					.ai_port_space =
						(int)api_port_space(hints->ai_port_space) };
	if (node || service) {
		*eai = getaddrinfo(node, service, hints == &no_hints ? NULL : &socket, &found);
		if (*eai) {
			explain("rdma_getaddrinfo: %s",
				because("the lookup failed", "%s", gai_strerror(*eai)));
			return 0;
		}
		err = convert_result(found, hints, info);
		freeaddrinfo(found);
	} else {
		err = set_address(&info->ai_dst_addr, &info->ai_dst_len, hints->ai_dst_addr,
				  hints->ai_dst_len);
	}
	if (err || info->ai_src_addr)
		return err;
	return set_address(&info->ai_src_addr, &info->ai_src_len, hints->ai_src_addr,
			   hints->ai_src_len);
}

/* RAI_SA asks for a query to an InfiniBand subnet administrator, which we do not support. */
static int refuse_subnet_query(const char *node, const struct rdma_addrinfo *hints)
{
	if (!hints || !(hints->ai_flags & RAI_SA))
		return 0;
	if (node || hints->ai_flags & RAI_DNS)
		return refuse(EOPNOTSUPP, "RAI_SA does not go with a node or with RAI_DNS");
	return refuse(ENOENT, "RAI_SA needs an InfiniBand subnet administrator");
}

EXPORT int rdma_getaddrinfo(const char *node, const char *service,
			    const struct rdma_addrinfo *hints, struct rdma_addrinfo **res)
{
	WATCH_CALL(rdma_getaddrinfo, api_result);
	int err = node || service || hints ? refuse_null(res) ?: devices_check()
					   : refuse(EINVAL, "node, service and hints are all NULL");
	struct rdma_addrinfo *info;
	int eai = 0;

	if (!err)
		err = refuse_subnet_query(node, hints);
	if (err)
		return api_result(err);
	info = malloc(sizeof(*info));
	if (!info)
		return -1;
	err = look_up(node, service, hints ? hints : &no_hints, info, &eai);
	if (err || eai) {
		rdma_freeaddrinfo(info);
		return eai ? eai : api_result(err);
	}
	*res = info;
	return 0;
}

EXPORT int rdma_resolve_addrinfo(struct rdma_cm_id *rdma, const char *node, const char *service,
				 const struct rdma_addrinfo *hints)
{
	struct id *sync_id = api_sync_id(rdma), *id;
	int err = id_check(rdma);

	if (err)
		return api_result(err);
	id = id_of(rdma);
	if (id->addrinfo)
		return api_result(
			refuse(EBUSY, "rdma_query_addrinfo has not collected the previous result"));
	err = refuse_subnet_query(node, hints);
	if (err)
		return api_result(err);
	/* As in librdmacm, errno gets the lookup's own return code. */
	if (rdma_seterrno(rdma_getaddrinfo(node, service, hints, &id->addrinfo)))
		return -1;
	err = backend_write_event(id->backend, RDMA_CM_EVENT_ADDRINFO_RESOLVED, 0, 0);
	if (err) {
		rdma_freeaddrinfo(id->addrinfo);
		id->addrinfo = NULL;
	}
	return api_result(err ? err : event_complete(sync_id));
}

EXPORT int rdma_query_addrinfo(struct rdma_cm_id *id, struct rdma_addrinfo **info)
{
	int err = id_check(id) ?: refuse_null(info);

	if (err)
		return api_result(err);
	if (!id_of(id)->addrinfo)
		return api_result(refuse(ENOENT, "the id has no result of rdma_resolve_addrinfo"));
	*info = id_of(id)->addrinfo;
	id_of(id)->addrinfo = NULL;
	return 0;
}
