#include "backend/kernel/modules.h"

#include <libmnl/libmnl.h>
#include <pthread.h>

#include "base/util.h"

/* From <rdma/rdma_netlink.h>, whose older versions lack the last two. */
enum { NLDEV_CLIENT = 5, NLDEV_CMD_GET_CHARDEV = 15, NLDEV_ATTR_CHARDEV_TYPE = 69 };

void kernel_request_chardev(const char *type)
{
	alignas(struct nlmsghdr) char buffer[64] = { 0 };
	struct nlmsghdr *request = mnl_nlmsg_put_header(buffer);
	struct mnl_socket *socket;
	int cancel_state;

	request->nlmsg_type = NLDEV_CLIENT << 10 | NLDEV_CMD_GET_CHARDEV;
	request->nlmsg_flags = NLM_F_REQUEST;
	if (!mnl_attr_put_strz_check(request, sizeof(buffer), NLDEV_ATTR_CHARDEV_TYPE, type))
		return;
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	socket = mnl_socket_open2(NETLINK_RDMA, SOCK_CLOEXEC);
	if (socket) {
		/* The kernel acts within this call, so the reply need not be read. */
		mnl_socket_sendto(socket, request, request->nlmsg_len);
		mnl_socket_close(socket);
	}
	pthread_setcancelstate(cancel_state, NULL);
}
