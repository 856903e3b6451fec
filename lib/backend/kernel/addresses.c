/* Binding and resolving, and querying the id's addresses and path afterwards. */
#include "backend/kernel/ucma.h"
#include "wire/address.h"
#include "wire/path_record.h"

static uint16_t put_address(struct __kernel_sockaddr_storage *to, const struct sockaddr *address)
{
	if (address)
		memcpy(to, address, address_size(address));
	return address_size(address);
}

int backend_bind(struct backend_id *id, const struct sockaddr *address)
{
	struct rdma_ucm_bind command = { .id = id->handle };

	command.addr_size = put_address(&command.addr, address);
	return UCMA(id, BIND, command, 0);
}

int backend_resolve_addr(struct backend_id *id, const struct sockaddr *src,
			 const struct sockaddr *dst, int timeout_ms)
{
	struct rdma_ucm_resolve_addr command = { .id = id->handle, .timeout_ms = timeout_ms };

	command.src_size = put_address(&command.src_addr, src);
	command.dst_size = put_address(&command.dst_addr, dst);
	return UCMA(id, RESOLVE_ADDR, command, 0);
}

int backend_resolve_route(struct backend_id *id, int timeout_ms)
{
	struct rdma_ucm_resolve_route command = { .id = id->handle, .timeout_ms = timeout_ms };

	return UCMA(id, RESOLVE_ROUTE, command, 0);
}

static int query(const struct backend_id *id, uint32_t what, void *response, size_t size)
{
	struct rdma_ucm_query command = { .response = (uintptr_t)response,
					  .id = id->handle,
					  .option = what };

	return UCMA(id, QUERY, command, size);
}

/* The kernel gives the two GIDs as AF_IB addresses. */
static int query_gids(const struct backend_id *id, struct rdma_ib_addr *gids)
{
	struct ucma_address_response response = { 0 };
	int err = query(id, RDMA_USER_CM_QUERY_GID, &response, sizeof(response));

	gids->sgid = address_gid((const struct sockaddr *)&response.src_addr);
	gids->dgid = address_gid((const struct sockaddr *)&response.dst_addr);
	return err;
}

/*
 * Many kernels write a record only if the buffer has more room than that record needs, and still
 * report the full count. So the buffer has a spare record after the primary and the alternate.
 */
static int query_path(const struct backend_id *id, struct backend_route *route)
{
	struct {
		uint32_t count, reserved;
		struct ibv_path_data paths[3];
	} response = { 0 };
	int err = query(id, RDMA_USER_CM_QUERY_PATH, &response, sizeof(response));

	route->has_path = response.count > 0;
	route->path = path_record_unpack(&response.paths[0].path);
	return err;
}

int backend_query(struct backend_id *id, struct backend_route *route)
{
	struct ucma_address_response response = { .device_index = UINT32_MAX };
	int err = query(id, RDMA_USER_CM_QUERY_ADDR, &response, sizeof(response));

	*route = (struct backend_route){ .has_device = response.port_num != 0,
					 .device_guid = response.node_guid,
					 .device_index = (int)response.device_index,
					 .port_num = response.port_num,
					 .addr.addr.ibaddr.pkey = response.pkey };
	memcpy(&route->addr.src_storage, &response.src_addr, response.src_size);
	memcpy(&route->addr.dst_storage, &response.dst_addr, response.dst_size);
	if (err || !route->has_device)
		return err;
	err = query_gids(id, &route->addr.addr.ibaddr);
	return err ? err : query_path(id, route);
}
