/* The kernel backend: ids live in Linux's rdma_ucm module, and are driven by writes to its node. */
#pragma once

#include <stdatomic.h>

#include "api/backend.h"
#include "backend/kernel/abi.h"
#include "base/list.h"
#include "base/mutex.h"

/* Ids hold references to their channel. Once it is closed they see fd -1, never a reused number. */
struct backend_channel {
	_Atomic int fd;
	atomic_uint references;

	struct mutex flags_lock;
	atomic_uint flag_changes; /* odd while we have O_NONBLOCK set on a blocking channel */

	struct mutex accepted_lock;
	struct list accepted; /* the ids that backend_accept() was called on, oldest first */
};

struct backend_id {
	struct backend_channel *channel;
	_Atomic uint32_t handle; /* the kernel's number for the id; UCMA_NO_HANDLE once closed */
	enum ibv_qp_type qp_type;
	void *owner;

	/* Under the channel's accepted_lock, and kept after the id is closed. */
	struct list in_accepted;
	uint32_t accepted_handle;
};

struct backend_group {
	struct backend_id *id;
	uint32_t handle;
	void *owner;
};

#define UCMA_NO_HANDLE UINT32_MAX

/* Send one command. @response_size is the size of the buffer that the command points to, or 0. */
int ucma_write(const struct backend_channel *channel, uint32_t command, const void *body,
	       size_t size, size_t response_size);

#define UCMA(id, command, body, response_size)                                                     \
	ucma_write((id)->channel, RDMA_USER_CM_CMD_##command, &(body), sizeof(body), response_size)

/* Allocate an id for the kernel's @handle on @channel. Returns NULL if memory is short. */
struct backend_id *ucma_new_id(struct backend_channel *channel, uint32_t handle,
			       enum ibv_qp_type qp_type);
/* Destroy the kernel's id. Returns the number of its events that have been fetched. */
unsigned ucma_destroy(const struct backend_channel *channel, uint32_t handle);

/*
 * An event names its id by the "uid", a pointer that we give to the kernel. A listener's child gets
 * its uid from the accept command, and some kernels queue the child's first event before they have
 * stored it. These two find such an event's id by its handle. The second may return NULL.
 */
void ucma_remember_accepted(struct backend_id *id);
struct backend_id *ucma_find_accepted(struct backend_channel *channel, uint32_t handle);

struct ibv_ah_attr ucma_ah_attr(const struct ib_uverbs_ah_attr *attr);
