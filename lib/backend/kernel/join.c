/* Joining and leaving multicast groups. */
#include <stdlib.h>

#include "backend/kernel/ucma.h"
#include "wire/address.h"

int backend_join(struct backend_id *id, const struct sockaddr *address, bool is_send_only,
		 void *owner, struct backend_group **new)
{
	struct backend_group *group = malloc(sizeof(*group));
	struct rdma_ucm_create_id_resp response = { 0 };
	struct rdma_ucm_join_mcast command = { .response = (uintptr_t)&response,
					       .uid = (uintptr_t)group,
					       .id = id->handle,
					       .addr_size = address_size(address),
					       .join_flags = is_send_only ? UCMA_JOIN_SENDONLY
									  : UCMA_JOIN_FULLMEMBER };
	int err;

	if (!group)
		return -ENOMEM;
	*group = (struct backend_group){ .id = id, .owner = owner };
	memcpy(&command.addr, address, command.addr_size);
	err = UCMA(id, JOIN_MCAST, command, sizeof(response));
	if (err) {
		free(group);
		return err;
	}
	group->handle = response.id;
	*new = group;
	return 0;
}

/* The kernel leaves a closed id's groups by itself, and may have reused their handles. */
unsigned backend_leave(struct backend_id *id, struct backend_group *group)
{
	struct rdma_ucm_destroy_id_resp response = { 0 };
	struct rdma_ucm_destroy_id command = { .response = (uintptr_t)&response,
					       .id = group->handle };

	if (id->handle != UCMA_NO_HANDLE)
		UCMA(id, LEAVE_MCAST, command, sizeof(response));
	return response.events_reported;
}

void backend_free_group(struct backend_group *group)
{
	free(group);
}
