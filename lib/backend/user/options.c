/* rdma_set_option. */
#include "backend/user/user.h"
#include "base/random.h"
#include "base/setting.h"
#include "cm/timing.h"
#include "wire/packet.h"
#include "wire/path_record.h"

static int set_tos(struct backend_id *id, int value)
{
	id->tos = value;
	return 0;
}

static int set_reuse(struct backend_id *id, int value)
{
	if (value ? id->state == ID_LISTENING : id->state != ID_NEW)
		return refuse(EINVAL, "it is too late to change RDMA_OPTION_ID_REUSEADDR");
	id->port.is_reusable = value;
	return 0;
}

static int set_family_only(struct backend_id *id, int value)
{
	if (id->state != ID_NEW && id->state != ID_BOUND)
		return refuse(EINVAL, "it is too late to change RDMA_OPTION_ID_AFONLY");
	id->port.binding.is_family_only = value;
	id->has_family_only = true;
	return 0;
}

static int set_ack_timeout(struct backend_id *id, int value)
{
	if ((id->qp_type != IBV_QPT_RC && id->qp_type != IBV_QPT_XRC_SEND) ||
	    value > CM_MAX_EXPONENT)
		return refuse(EINVAL, "an ACK timeout is at most 31, and only for RC or XRC");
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
		return refuse(ENOSYS, "option %d is unknown", name);
	if (size != options[name].size)
		return refuse(EINVAL, "optlen is %zu, and must be %zu", size, options[name].size);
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
		return refuse(EINVAL,
			      "optlen is not a multiple of the size of struct ibv_path_data");
	for (size_t offset = 0; offset < size; offset += sizeof(data)) {
		memcpy(&data, (const char *)value + offset, sizeof(data));
		if (data.flags ==
		    (IBV_PATH_FLAG_GMP | IBV_PATH_FLAG_PRIMARY | IBV_PATH_FLAG_BIDIRECTIONAL))
			return route_set(
				id, (struct ibv_sa_path_rec[]){ path_record_unpack(&data.path) });
	}
	return refuse(EINVAL, "no path has the flags GMP, PRIMARY and BIDIRECTIONAL alone");
}

static const struct {
	enum setting_id setting;
	uint32_t usual;
} own_options[] = {
	[URCM_OPTION_CM_RETRIES] = { SETTING_CM_RETRIES, CM_MAX_RETRIES },
	[URCM_OPTION_LOCAL_CM_TIMEOUT] = { SETTING_LOCAL_CM_TIMEOUT, CM_RESPONSE_TIMEOUT },
	[URCM_OPTION_REMOTE_CM_TIMEOUT] = { SETTING_REMOTE_CM_TIMEOUT, CM_RESPONSE_TIMEOUT },
	[URCM_OPTION_STARTING_PSN] = { SETTING_STARTING_PSN },
	[URCM_OPTION_CONNECT_DEADLINE_MS] = { SETTING_CONNECT_DEADLINE_MS },
	[URCM_OPTION_KEEPALIVE_MS] = { SETTING_KEEPALIVE_MS },
	[URCM_OPTION_FAILOVER] = { SETTING_FAILOVER },
};

static void read_settings(void)
{
	uint32_t is_off = false;

	for (size_t i = 0; i < ARRAY_SIZE(own_options); i++) {
		manager.options[i] = own_options[i].usual;
		if (setting_read(own_options[i].setting, &manager.options[i]))
			manager.has_starting_psn |= i == URCM_OPTION_STARTING_PSN;
	}
	manager.has_loopback_setting = setting_read(SETTING_LOOPBACK_DEVICE, &is_off);
	manager.hides_loopback_device = is_off;
	manager.has_read_settings = true;
}

void options_init(struct backend_id *id, const struct backend_id *listener)
{
	if (!manager.has_read_settings)
		read_settings();
	memcpy(id->options, listener ? listener->options : manager.options, sizeof(id->options));
	id->has_starting_psn = listener ? listener->has_starting_psn : manager.has_starting_psn;
	if (!id->has_starting_psn)
		id->options[URCM_OPTION_STARTING_PSN] = random_u32() & PSN_MASK;
}

void options_apply(struct backend_id *id)
{
	cm_set_limits(&id->conn, (struct cm_limits){
					 .connect_ms = id->options[URCM_OPTION_CONNECT_DEADLINE_MS],
					 .keepalive_ms = id->options[URCM_OPTION_KEEPALIVE_MS] });
}

static bool is_too_late(const struct backend_id *id, int name)
{
	if (name == URCM_OPTION_KEEPALIVE_MS ||
	    ((name == URCM_OPTION_STARTING_PSN || name == URCM_OPTION_FAILOVER) && id->is_muted))
		return false;
	return id->state >= ID_CONNECTING;
}

static int set_own_option(struct backend_id *id, int name, const void *value, size_t size)
{
	uint32_t number;

	if ((unsigned)name >= ARRAY_SIZE(own_options))
		return refuse(ENOSYS, "option %d is unknown", name);
	if (size != sizeof(number))
		return refuse(EINVAL, "optlen is %zu, and must be 4", size);
	memcpy(&number, value, size);
	if (number > settings[own_options[name].setting].max || is_too_late(id, name))
		return refuse(EINVAL, "the value is above %u, or it is too late to set it",
			      settings[own_options[name].setting].max);
	id->options[name] = number;
	id->has_starting_psn |= name == URCM_OPTION_STARTING_PSN;
	if (id->conn.cm)
		options_apply(id);
	return 0;
}

static int set_connect_once(struct backend_id *id, const void *value, size_t size)
{
	uint32_t number;

	if (size != sizeof(number))
		return refuse(EINVAL, "optlen is %zu, and must be 4", size);
	memcpy(&number, value, size);
	id->connects_once = number;
	return 0;
}

int backend_set_option(struct backend_id *id, int level, int name, const void *value, size_t size)
{
	if (level == RDMA_OPTION_ID)
		return LOCKED(set_id_option(id, name, value, size));
	if (level == URCM_OPTION && name == URCM_OPTION_ALTERNATE_PATH)
		return LOCKED_WITH_RETRIES(failover_name_path(id, value, size));
	if (level == URCM_OPTION && name == URCM_OPTION_CONNECT_ONCE)
		return LOCKED(set_connect_once(id, value, size));
	if (level == URCM_OPTION)
		return LOCKED(set_own_option(id, name, value, size));
	if (level == RDMA_OPTION_IB && name == RDMA_OPTION_IB_PATH)
		return LOCKED(set_path(id, value, size));
	return refuse(ENOSYS, "option %d of level %d is unknown", name, level);
}
