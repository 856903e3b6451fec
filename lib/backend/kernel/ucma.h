/* The kernel backend: ids live in Linux's rdma_ucm module, and are driven by writes to its node. */
#pragma once

#include <stdatomic.h>

#include "api/backend.h"

/* The kernel's header has enumerators of the same names, and values, as ours. */
#define RDMA_PS_IPOIB UCMA_PS_IPOIB
#define RDMA_PS_IB UCMA_PS_IB
#define RDMA_PS_TCP UCMA_PS_TCP
#define RDMA_PS_UDP UCMA_PS_UDP
#define RDMA_MC_JOIN_FLAG_FULLMEMBER UCMA_JOIN_FULLMEMBER
#define RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER UCMA_JOIN_SENDONLY
#define RDMA_MC_JOIN_FLAG_RESERVED UCMA_JOIN_RESERVED
#define RDMA_OPTION_ID UCMA_OPTION_ID
#define RDMA_OPTION_IB UCMA_OPTION_IB
#define RDMA_OPTION_ID_TOS UCMA_OPTION_TOS
#define RDMA_OPTION_ID_REUSEADDR UCMA_OPTION_REUSEADDR
#define RDMA_OPTION_ID_AFONLY UCMA_OPTION_AFONLY
#define RDMA_OPTION_ID_ACK_TIMEOUT UCMA_OPTION_ACK_TIMEOUT
#define RDMA_OPTION_IB_PATH UCMA_OPTION_PATH
#include <pthread.h>
#include <rdma/rdma_user_cm.h>

/* It outlives its descriptor for as long as an id refers to it, so that no stale number is used. */
struct backend_channel {
	_Atomic int fd;
	atomic_uint references;
	pthread_mutex_t flags_lock;
	atomic_uint flag_changes; /* odd while O_NONBLOCK is our doing */
};

struct backend_id {
	struct backend_channel *channel;
	_Atomic uint32_t handle; /* the kernel's, which it reuses; UCMA_NO_HANDLE once closed */
	enum ibv_qp_type qp_type;
	void *owner;
};

struct backend_group {
	struct backend_id *id;
	uint32_t handle;
	void *owner;
};

#define UCMA_NO_HANDLE UINT32_MAX

/* Send one command. @response_size is that of the buffer which the command points to, if any. */
int ucma_write(const struct backend_channel *channel, uint32_t command, const void *body,
	       size_t size, size_t response_size);

#define UCMA(id, command, body, response_size)                                                     \
	ucma_write((id)->channel, RDMA_USER_CM_CMD_##command, &(body), sizeof(body), response_size)

/* An id for a handle on @channel. NULL if memory is short. */
struct backend_id *ucma_new_id(struct backend_channel *channel, uint32_t handle,
			       enum ibv_qp_type qp_type);
unsigned ucma_destroy(const struct backend_channel *channel, uint32_t handle);

struct ibv_ah_attr ucma_ah_attr(const struct ib_uverbs_ah_attr *attr);
