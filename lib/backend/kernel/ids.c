/* Channels, ids, and the commands that go to the kernel. */
#include <fcntl.h>
#include <stdlib.h>

#include "backend/kernel/ucma.h"
#include "base/sys.h"

enum { MAX_COMMAND = 512 };

int ucma_write(const struct backend_channel *channel, uint32_t command, const void *body,
	       size_t size, size_t response_size)
{
	struct rdma_ucm_cmd_hdr header = { .cmd = command, .in = size, .out = response_size };
	char message[sizeof(header) + MAX_COMMAND];
	int result;

	memcpy(mempcpy(message, &header, sizeof(header)), body, size);
	size += sizeof(header);
	/* Only the wait for an event may be cancelled: the others are made with locks held. */
	if (command == RDMA_USER_CM_CMD_GET_EVENT)
		result = sys_result(write(channel->fd, message, size));
	else
		result = sys(write, channel->fd, message, size);
	return result < 0 ? result : 0;
}

int backend_open_channel(struct backend_channel **channel, int *fd)
{
	*fd = sys(openat, AT_FDCWD, "/dev/infiniband/rdma_cm", O_RDWR | O_CLOEXEC);
	if (*fd < 0)
		return *fd == -ENOENT ? -ENODEV : *fd;
	*channel = malloc(sizeof(**channel));
	if (!*channel) {
		sys(close, *fd);
		return -ENOMEM;
	}
	**channel = (struct backend_channel){ .fd = *fd,
					      .references = 1,
					      .flags_lock = PTHREAD_MUTEX_INITIALIZER };
	return 0;
}

static struct backend_channel *hold(struct backend_channel *channel)
{
	channel->references++;
	return channel;
}

void backend_free_channel(struct backend_channel *channel)
{
	if (--channel->references == 0)
		free(channel);
}

void backend_close_channel(struct backend_channel *channel)
{
	sys(close, atomic_exchange(&channel->fd, -1));
}

struct backend_id *ucma_new_id(struct backend_channel *channel, uint32_t handle,
			       enum ibv_qp_type qp_type)
{
	struct backend_id *id = malloc(sizeof(*id));

	if (id)
		*id = (struct backend_id){ .channel = hold(channel),
					   .handle = handle,
					   .qp_type = qp_type };
	return id;
}

int backend_create_id(struct backend_channel *channel, enum rdma_port_space space,
		      enum ibv_qp_type qp_type, void *owner, struct backend_id **new)
{
	struct backend_id *id = ucma_new_id(channel, UCMA_NO_HANDLE, qp_type);
	struct rdma_ucm_create_id_resp response = { 0 };
	struct rdma_ucm_create_id command = { .uid = (uintptr_t)id,
					      .response = (uintptr_t)&response,
					      .ps = space,
					      .qp_type = qp_type };
	int err;

	if (!id)
		return -ENOMEM;
	err = (unsigned)space > UINT16_MAX ? -EINVAL
					   : UCMA(id, CREATE_ID, command, sizeof(response));
	if (err) {
		backend_free_id(id);
		return err;
	}
	id->handle = response.id;
	id->owner = owner;
	*new = id;
	return 0;
}

void backend_adopt(struct backend_id *child, void *owner)
{
	child->owner = owner;
}

unsigned ucma_destroy(const struct backend_channel *channel, uint32_t handle)
{
	struct rdma_ucm_destroy_id_resp response = { 0 };
	struct rdma_ucm_destroy_id command = { .response = (uintptr_t)&response, .id = handle };

	ucma_write(channel, RDMA_USER_CM_CMD_DESTROY_ID, &command, sizeof(command),
		   sizeof(response));
	return response.events_reported;
}

void backend_close_id(struct backend_id *id, unsigned *fetched)
{
	*fetched = ucma_destroy(id->channel, atomic_exchange(&id->handle, UCMA_NO_HANDLE));
}

void backend_free_id(struct backend_id *id)
{
	backend_free_channel(id->channel);
	free(id);
}

/* The command goes to the new channel, and names the old. */
int backend_migrate(struct backend_id *id, struct backend_channel *channel, unsigned *fetched)
{
	struct backend_channel *old = id->channel;
	struct rdma_ucm_migrate_resp response = { 0 };
	struct rdma_ucm_migrate_id command = { .response = (uintptr_t)&response,
					       .id = id->handle,
					       .fd = old->fd };
	int err;

	id->channel = hold(channel);
	err = UCMA(id, MIGRATE_ID, command, sizeof(response));
	if (err)
		id->channel = old;
	backend_free_channel(err ? channel : old);
	*fetched = response.events_reported;
	return err;
}

int backend_set_option(struct backend_id *id, int level, int name, const void *value, size_t size)
{
	struct rdma_ucm_set_option command = { .optval = (uintptr_t)value,
					       .id = id->handle,
					       .level = level,
					       .optname = name,
					       .optlen = size };

	return size > UINT32_MAX ? -EINVAL : UCMA(id, SET_OPTION, command, 0);
}
