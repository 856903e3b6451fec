/*
 * iproute2's rdma command asks the kernel for the devices by netlink. In a program of that name, we
 * take the place of its calls to libmnl's sockets, and answer as the kernel's nldev.c would.
 */
#include <dlfcn.h>
#include <libmnl/libmnl.h>
#include <link.h>
#include <rdma/rdma_netlink.h>
#include <stdlib.h>

#include "base/log.h"
#include "base/sys.h"
#include "base/util.h"
#include "host/nic_list.h"
#include "isolation/rebind.h"
#include "preload/paths/ports.h"
#include "wire/bytes.h"

/* A function of the program's own libmnl, which we do not link. */
#define MNL(name) ((__typeof__(mnl_##name) *)dlsym(RTLD_DEFAULT, "mnl_" #name))

enum { MAX_REPLY_SIZE = 512 };

/* The command has one thread, and one request under way. */
static struct mnl_socket *rdma_socket;
static struct {
	union {
		struct nlmsghdr header;
		char bytes[MAX_REPLY_SIZE];
	} messages[MAX_NICS + 1];
	unsigned count, next;
} * replies;

struct request {
	const struct nlmsghdr *header;
	const struct nlattr *attributes[RDMA_NLDEV_ATTR_MAX];
};

static int note_attribute(const struct nlattr *attribute, void *request)
{
	unsigned type = MNL(attr_get_type)(attribute);

	if (type < RDMA_NLDEV_ATTR_MAX)
		((struct request *)request)->attributes[type] = attribute;
	return MNL_CB_OK;
}

/* A request that lacks the attribute accepts any value. */
static bool accepts_number(const struct request *request, unsigned type, uint32_t value)
{
	return !request->attributes[type] || MNL(attr_get_u32)(request->attributes[type]) == value;
}

static bool has_text(const struct request *request, unsigned type, const char *text)
{
	return request->attributes[type] &&
	       strcmp(MNL(attr_get_str)(request->attributes[type]), text) == 0;
}

static bool is_dump(const struct request *request)
{
	return (request->header->nlmsg_flags & NLM_F_DUMP) == NLM_F_DUMP;
}

static struct nlmsghdr *add_reply(const struct request *request, uint16_t type)
{
	struct nlmsghdr *reply = MNL(nlmsg_put_header)(&replies->messages[replies->count++]);

	reply->nlmsg_type = type;
	reply->nlmsg_flags = is_dump(request) ? NLM_F_MULTI : 0;
	reply->nlmsg_seq = request->header->nlmsg_seq;
	return reply;
}

static bool is_infiniband(const struct port *port)
{
	return port->attr.link_layer != IBV_LINK_LAYER_ETHERNET;
}

static void put_device(struct nlmsghdr *reply, const struct port *port)
{
	const struct ibv_device_attr *device = &port->device;

	MNL(attr_put_u64)(reply, RDMA_NLDEV_ATTR_CAP_FLAGS, device->device_cap_flags);
	MNL(attr_put_strz)(reply, RDMA_NLDEV_ATTR_FW_VERSION, device->fw_ver);
	MNL(attr_put_u64)(reply, RDMA_NLDEV_ATTR_NODE_GUID, be64toh(device->node_guid));
	MNL(attr_put_u64)(reply, RDMA_NLDEV_ATTR_SYS_IMAGE_GUID, be64toh(device->sys_image_guid));
	MNL(attr_put_u8)(reply, RDMA_NLDEV_ATTR_DEV_NODE_TYPE, IBV_NODE_CA);
	MNL(attr_put_strz)
	(reply, RDMA_NLDEV_ATTR_DEV_PROTOCOL, is_infiniband(port) ? "ib" : "roce");
}

static void put_port(struct nlmsghdr *reply, const struct port *port)
{
	const struct ibv_port_attr *attr = &port->attr;

	MNL(attr_put_u8)(reply, RDMA_NLDEV_ATTR_PORT_STATE, attr->state);
	MNL(attr_put_u8)(reply, RDMA_NLDEV_ATTR_PORT_PHYS_STATE, attr->phys_state);
	if (is_infiniband(port)) {
		uint64_t prefix = get_be(port->gids[0].gid.raw, sizeof(prefix));

		MNL(attr_put_u64)(reply, RDMA_NLDEV_ATTR_CAP_FLAGS, attr->port_cap_flags);
		MNL(attr_put_u64)(reply, RDMA_NLDEV_ATTR_SUBNET_PREFIX, prefix);
		MNL(attr_put_u32)(reply, RDMA_NLDEV_ATTR_LID, attr->lid);
		MNL(attr_put_u32)(reply, RDMA_NLDEV_ATTR_SM_LID, attr->sm_lid);
		MNL(attr_put_u8)(reply, RDMA_NLDEV_ATTR_LMC, attr->lmc);
	}
	if (*port->interface) {
		MNL(attr_put_u32)
		(reply, RDMA_NLDEV_ATTR_NDEV_INDEX, if_nametoindex(port->interface));
		MNL(attr_put_strz)(reply, RDMA_NLDEV_ATTR_NDEV_NAME, port->interface);
	}
}

static int describe(const struct port *port, void *argument)
{
	const struct request *request = argument;
	struct nlmsghdr *reply;

	if (!accepts_number(request, RDMA_NLDEV_ATTR_DEV_INDEX, port->index) ||
	    !accepts_number(request, RDMA_NLDEV_ATTR_PORT_INDEX, ONLY_PORT))
		return 0;
	reply = add_reply(request, request->header->nlmsg_type);
	MNL(attr_put_u32)(reply, RDMA_NLDEV_ATTR_DEV_INDEX, port->index);
	MNL(attr_put_strz)(reply, RDMA_NLDEV_ATTR_DEV_NAME, port->context->device->name);
	/* For a device, this is its number of ports. */
	MNL(attr_put_u32)(reply, RDMA_NLDEV_ATTR_PORT_INDEX, ONLY_PORT);
	if (RDMA_NL_GET_OP(request->header->nlmsg_type) == RDMA_NLDEV_CMD_GET)
		put_device(reply, port);
	else
		put_port(reply, port);
	return 0;
}

static int stop_at_same_link(const struct port *port, void *request)
{
	/* Without URCM_NIC, the one device serves every interface. */
	bool has_interface = has_text(request, RDMA_NLDEV_ATTR_NDEV_NAME, port->interface) ||
			     !*(getenv("URCM_NIC") ?: "");

	return has_interface && has_text(request, RDMA_NLDEV_ATTR_DEV_NAME,
					 port->context->device->name)
		       ? -EEXIST
		       : 0;
}

/* A script that sets up Soft-RoCE can go on, if the device that it adds is there already. */
static int add_link(struct request *request)
{
	int err = ports_visit(stop_at_same_link, request);

	if (err)
		return err == -EEXIST ? 0 : err;
	log_warn("rdma cannot add a device; ask for it with urcm run --nic NAME=INTERFACE");
	return -EOPNOTSUPP;
}

static int carry_out(struct request *request)
{
	switch (request->header->nlmsg_type) {
	case RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, RDMA_NLDEV_CMD_GET):
	case RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, RDMA_NLDEV_CMD_PORT_GET):
		return ports_visit(describe, request)
			       ?: (replies->count || is_dump(request) ? 0 : -EINVAL);
	case RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, RDMA_NLDEV_CMD_NEWLINK):
		return add_link(request);
	default:
		log_warn("rdma can only show the links and devices; urcm ls lists QPs and ids");
		return -EOPNOTSUPP;
	}
}

/* The replacements */

/* The kernel may lack NETLINK_RDMA. Any socket will do for the program to bind and close. */
static struct mnl_socket *open_socket(int bus)
{
	struct mnl_socket *opened = MNL(socket_open)(bus == NETLINK_RDMA ? NETLINK_ROUTE : bus);

	if (bus == NETLINK_RDMA)
		rdma_socket = opened;
	else if (opened == rdma_socket) /* which has been closed, then */
		rdma_socket = NULL;
	return opened;
}

static ssize_t send_request(const struct mnl_socket *socket, const void *bytes, size_t size)
{
	struct request request = { bytes };
	struct nlmsgerr result;
	struct nlmsghdr *last;

	if (socket != rdma_socket)
		return MNL(socket_sendto)(socket, bytes, size);
	free(replies);
	replies = calloc(1, sizeof(*replies));
	if (!replies)
		return -1;
	MNL(attr_parse)(request.header, 0, note_attribute, &request);
	result = (struct nlmsgerr){ carry_out(&request), *request.header };
	last = add_reply(&request, !result.error && is_dump(&request) ? NLMSG_DONE : NLMSG_ERROR);
	memcpy(MNL(nlmsg_put_extra_header)(last, sizeof(result)), &result, sizeof(result));
	return (ssize_t)size;
}

static ssize_t receive_reply(const struct mnl_socket *socket, void *bytes, size_t size)
{
	const struct nlmsghdr *reply;

	if (socket != rdma_socket)
		return MNL(socket_recvfrom)(socket, bytes, size);
	if (!replies || replies->next == replies->count)
		return sys_return(-EOPNOTSUPP);
	reply = &replies->messages[replies->next++].header;
	if (reply->nlmsg_len > size)
		return sys_return(-ENOSPC);
	memcpy(bytes, reply, reply->nlmsg_len);
	return (ssize_t)reply->nlmsg_len;
}

__attribute__((constructor)) static void replace_in_rdma_command(void)
{
	static const struct import imports[] = { { "mnl_socket_open", open_socket },
						 { "mnl_socket_sendto", send_request },
						 { "mnl_socket_recvfrom", receive_reply },
						 { 0 } };
	struct link_map *program;
	int err;

	if (strcmp(program_invocation_short_name, "rdma") != 0 ||
	    dlinfo(dlopen(NULL, RTLD_LAZY), RTLD_DI_LINKMAP, &program))
		return;
	err = rebind_imports("/proc/self/exe", program->l_addr, imports);
	if (err)
		log_warn("rdma will not see the software device: %s", error_text(err));
}
