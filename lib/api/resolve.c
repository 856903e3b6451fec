/* Binding an id, and resolving its address and route. */
#include "api/api.h"
#include "wire/address.h"

EXPORT int rdma_bind_addr(struct rdma_cm_id *id, struct sockaddr *addr)
{
	int err = id && address_size(addr) ? backend_bind(id_of(id)->backend, addr) : -EINVAL;

	return api_result(err ? err : id_refresh(id_of(id)));
}

EXPORT int rdma_resolve_addr(struct rdma_cm_id *id, struct sockaddr *src_addr,
			     struct sockaddr *dst_addr, int timeout_ms)
{
	struct id *sync_id = api_sync_id(id);
	struct sockaddr_storage old_peer;
	int err;

	if (src_addr && src_addr->sa_family == AF_UNSPEC)
		src_addr = NULL;
	if (!id || !address_size(dst_addr) || (src_addr && !address_size(src_addr)))
		return api_result(-EINVAL);
	/* Store the destination now, so that the program can see which address an ADDR_ERROR is
	 * for. */
	old_peer = id->route.addr.dst_storage;
	memmove(&id->route.addr.dst_storage, dst_addr, address_size(dst_addr));
	err = backend_resolve_addr(id_of(id)->backend, src_addr, dst_addr, timeout_ms);
	if (err)
		id->route.addr.dst_storage = old_peer;
	return api_result(err ? err : event_complete(sync_id));
}

EXPORT int rdma_resolve_route(struct rdma_cm_id *id, int timeout_ms)
{
	struct id *sync_id = api_sync_id(id);
	int err = id && id->verbs ? backend_resolve_route(id_of(id)->backend, timeout_ms) : -EINVAL;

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
