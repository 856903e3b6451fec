/* Binding an id, and resolving its address and route. */
#include "api/api.h"
#include "wire/address.h"

int check_address(const struct sockaddr *address)
{
	if (address_size(address))
		return 0;
	return refuse_null(address)
		       ?: refuse(EINVAL,
				 "the address has family %u, not AF_INET, AF_INET6 or AF_IB",
				 address->sa_family);
}

EXPORT int rdma_bind_addr(struct rdma_cm_id *id, struct sockaddr *addr)
{
	WATCH_CALL(rdma_bind_addr, api_result);
	int err = id_check(id) ?: check_address(addr) ?: backend_bind(id_of(id)->backend, addr);

	return api_result(err ? err : id_refresh(id_of(id)));
}

EXPORT int rdma_resolve_addr(struct rdma_cm_id *id, struct sockaddr *src_addr,
			     struct sockaddr *dst_addr, int timeout_ms)
{
	WATCH_CALL(rdma_resolve_addr, api_result);
	struct id *sync_id = api_sync_id(id);
	struct sockaddr_storage old_peer;
	int err;

	if (src_addr && src_addr->sa_family == AF_UNSPEC)
		src_addr = NULL;
	err = id_check(id) ?: check_address(dst_addr) ?: (src_addr ? check_address(src_addr) : 0);
	if (err)
		return api_result(err);
	/* Store the destination now, so that the program can see it after an ADDR_ERROR. */
	old_peer = id->route.addr.dst_storage;
	memmove(&id->route.addr.dst_storage, dst_addr, address_size(dst_addr));
	err = backend_resolve_addr(id_of(id)->backend, src_addr, dst_addr, timeout_ms);
	if (err)
		id->route.addr.dst_storage = old_peer;
	return api_result(err ? err : event_complete(sync_id));
}

EXPORT int rdma_resolve_route(struct rdma_cm_id *id, int timeout_ms)
{
	WATCH_CALL(rdma_resolve_route, api_result);
	struct id *sync_id = api_sync_id(id);
	int err = id_check_bound(id) ?: backend_resolve_route(id_of(id)->backend, timeout_ms);

	return api_result(err ? err : event_complete(sync_id));
}

EXPORT __be16 rdma_get_src_port(struct rdma_cm_id *id)
{
	return id ? htons(address_port(rdma_get_local_addr(id))) : 0;
}

EXPORT __be16 rdma_get_dst_port(struct rdma_cm_id *id)
{
	return id ? htons(address_port(rdma_get_peer_addr(id))) : 0;
}
