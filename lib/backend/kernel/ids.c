/* Channels, ids, and the commands that go to the kernel. */
#include <fcntl.h>
#include <stdlib.h>

#include "backend/kernel/modules.h"
#include "backend/kernel/ucma.h"
#include "base/reason.h"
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
	/* Other commands are sent with locks held, so only GET_EVENT is a cancellation point. */
	if (command == RDMA_USER_CM_CMD_GET_EVENT)
		result = sys_result(write(channel->fd, message, size));
	else
		result = sys(write, channel->fd, message, size);
	return result < 0 ? result : 0;
}

static int open_node(void)
{
	return sys(openat, AT_FDCWD, "/dev/infiniband/rdma_cm", O_RDWR | O_CLOEXEC);
}

int backend_pause(void)
{
	return refuse(ENOTSUP, "a child cannot use the QPs of a real device");
}

int backend_fork(void)
{
	return backend_pause();
}

int backend_resume(void)
{
	return 0;
}

int backend_open_channel(struct backend_channel **channel, int *fd)
{
	*fd = open_node();
	if (*fd == -ENOENT) {
		kernel_request_chardev("rdma_cm");
		*fd = open_node();
	}
	if (*fd < 0)
		return *fd == -ENOENT ? -ENODEV : *fd;
	*channel = malloc(sizeof(**channel));
	if (!*channel) {
		sys(close, *fd);
		return -ENOMEM;
	}
	**channel = (struct backend_channel){ .fd = *fd,
					      .references = 1,
					      .flags_lock = MUTEX_INIT(MUTEX_KERNEL_CHANNEL),
					      .accepted_lock = MUTEX_INIT(MUTEX_KERNEL_CHANNEL) };
	list_init(&(*channel)->accepted);
	return 0;
}

static struct backend_channel *channel_ref(struct backend_channel *channel)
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
		*id = (struct backend_id){ .channel = channel_ref(channel),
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

void ucma_remember_accepted(struct backend_id *id)
{
	mutex_lock(&id->channel->accepted_lock);
	id->accepted_handle = id->handle;
	list_remove(&id->in_accepted);
	list_append(&id->channel->accepted, &id->in_accepted);
	mutex_unlock(&id->channel->accepted_lock);
}

/* Returns whether the id was in @channel's list. */
static bool forget_accepted(struct backend_id *id, struct backend_channel *channel)
{
	bool was_listed;

	mutex_lock(&channel->accepted_lock);
	was_listed = list_is_linked(&id->in_accepted);
	list_remove(&id->in_accepted);
	mutex_unlock(&channel->accepted_lock);
	return was_listed;
}

/* The kernel reuses the handle of a closed id, so the newest match is the right one. */
struct backend_id *ucma_find_accepted(struct backend_channel *channel, uint32_t handle)
{
	struct backend_id *found = NULL;

	mutex_lock(&channel->accepted_lock);
	list_for_each_entry(struct backend_id, id, &channel->accepted, in_accepted)
		if (id->accepted_handle == handle)
			found = id;
	mutex_unlock(&channel->accepted_lock);
	return found;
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
	forget_accepted(id, id->channel);
	backend_free_channel(id->channel);
	free(id);
}

/* The command is written to the new channel, and holds the descriptor of the old one. */
int backend_migrate(struct backend_id *id, struct backend_channel *channel, unsigned *fetched)
{
	struct backend_channel *old = id->channel;
	struct rdma_ucm_migrate_resp response = { 0 };
	struct rdma_ucm_migrate_id command = { .response = (uintptr_t)&response,
					       .id = id->handle,
					       .fd = old->fd };
	int err;

	id->channel = channel_ref(channel);
	err = UCMA(id, MIGRATE_ID, command, sizeof(response));
	if (err)
		id->channel = old;
	else if (forget_accepted(id, old))
		ucma_remember_accepted(id);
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
