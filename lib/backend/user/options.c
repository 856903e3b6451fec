/* rdma_set_option. */
#include "backend/user/user.h"
#include "cm/timing.h"
#include "wire/path_record.h"

static int set_tos(struct backend_id *id, int value)
{
	id->tos = value;
	return 0;
}

static int set_reuse(struct backend_id *id, int value)
{
	if (value ? id->state == ID_LISTENING : id->state != ID_NEW)
		return -EINVAL;
	id->port.is_reusable = value;
	return 0;
}

static int set_family_only(struct backend_id *id, int value)
{
	if (id->state != ID_NEW && id->state != ID_BOUND)
		return -EINVAL;
	id->port.binding.is_family_only = value;
	id->has_family_only = true;
	return 0;
}

static int set_ack_timeout(struct backend_id *id, int value)
{
	if ((id->qp_type != IBV_QPT_RC && id->qp_type != IBV_QPT_XRC_SEND) ||
	    value > CM_MAX_EXPONENT)
		return -EINVAL;
	id->ack_timeout = value;
	id->has_ack_timeout = true;
	return 0;
}

static int set_id_option(struct backend_id *id, int name, const void *value, size_t size)
{
	static const struct {
		size_t size;
		int (*set)(struct backend_id *id, int value);
	} options[] = {
		[RDMA_OPTION_ID_TOS] = { sizeof(uint8_t), set_tos },
		[RDMA_OPTION_ID_REUSEADDR] = { sizeof(int), set_reuse },
		[RDMA_OPTION_ID_AFONLY] = { sizeof(int), set_family_only },
		[RDMA_OPTION_ID_ACK_TIMEOUT] = { sizeof(uint8_t), set_ack_timeout },
	};
	int number;

	if ((unsigned)name >= ARRAY_SIZE(options))
		return -ENOSYS;
	if (size != options[name].size)
		return -EINVAL;
	if (size == sizeof(number))
		memcpy(&number, value, size);
	else
		number = *(const uint8_t *)value;
	return options[name].set(id, number);
}

static int set_path(struct backend_id *id, const void *value, size_t size)
{
	struct ibv_path_data data;

	if (size % sizeof(data))
		return -EINVAL;
	for (size_t offset = 0; offset < size; offset += sizeof(data)) {
		memcpy(&data, (const char *)value + offset, sizeof(data));
		if (data.flags ==
		    (IBV_PATH_FLAG_GMP | IBV_PATH_FLAG_PRIMARY | IBV_PATH_FLAG_BIDIRECTIONAL))
			return route_set(
				id, (struct ibv_sa_path_rec[]){ path_record_unpack(&data.path) });
	}
	return -EINVAL;
}

int backend_set_option(struct backend_id *id, int level, int name, const void *value, size_t size)
{
	if (level == RDMA_OPTION_ID)
		return LOCKED(set_id_option(id, name, value, size));
	if (level == RDMA_OPTION_IB && name == RDMA_OPTION_IB_PATH)
		return LOCKED(set_path(id, value, size));
	return -ENOSYS;
}
