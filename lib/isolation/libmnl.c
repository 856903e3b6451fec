/* The calls that we make of libmnl, which go to a private copy. */
#include <libmnl/libmnl.h>

#include "isolation/private_copy.h"

static struct private_copy libmnl = { "libmnl.so.0" };

__attribute__((constructor)) static void load_libmnl(void)
{
	private_copy_load(&libmnl);
}

/* clang-format off */
FORWARD(libmnl, struct mnl_socket *, mnl_socket_open2, (int bus, int flags), bus, flags)
FORWARD(libmnl, int, mnl_socket_bind, (struct mnl_socket *nl, unsigned groups, pid_t pid),
	nl, groups, pid)
FORWARD(libmnl, int, mnl_socket_close, (struct mnl_socket *nl), nl)
FORWARD(libmnl, int, mnl_socket_get_fd, (const struct mnl_socket *nl), nl)
FORWARD(libmnl, ssize_t, mnl_socket_sendto,
	(const struct mnl_socket *nl, const void *req, size_t siz), nl, req, siz)
FORWARD(libmnl, ssize_t, mnl_socket_recvfrom, (const struct mnl_socket *nl, void *buf, size_t siz),
	nl, buf, siz)

FORWARD(libmnl, struct nlmsghdr *, mnl_nlmsg_put_header, (void *buf), buf)
FORWARD(libmnl, void *, mnl_nlmsg_put_extra_header, (struct nlmsghdr *nlh, size_t size), nlh, size)
FORWARD(libmnl, void *, mnl_nlmsg_get_payload, (const struct nlmsghdr *nlh), nlh)
FORWARD(libmnl, int, mnl_cb_run,
	(const void *buf, size_t numbytes, unsigned seq, unsigned portid, mnl_cb_t cb_data,
	 void *data),
	buf, numbytes, seq, portid, cb_data, data)

FORWARD(libmnl, uint16_t, mnl_attr_get_type, (const struct nlattr *attr), attr)
FORWARD(libmnl, void *, mnl_attr_get_payload, (const struct nlattr *attr), attr)
FORWARD(libmnl, uint16_t, mnl_attr_get_payload_len, (const struct nlattr *attr), attr)
FORWARD(libmnl, uint32_t, mnl_attr_get_u32, (const struct nlattr *attr), attr)
FORWARD(libmnl, int, mnl_attr_parse,
	(const struct nlmsghdr *nlh, unsigned offset, mnl_attr_cb_t cb, void *data),
	nlh, offset, cb, data)
FORWARD(libmnl, void, mnl_attr_put,
	(struct nlmsghdr *nlh, uint16_t type, size_t len, const void *data), nlh, type, len, data)
FORWARD(libmnl, void, mnl_attr_put_u32, (struct nlmsghdr *nlh, uint16_t type, uint32_t data),
	nlh, type, data)
FORWARD(libmnl, bool, mnl_attr_put_strz_check,
	(struct nlmsghdr *nlh, size_t buflen, uint16_t type, const char *data),
	nlh, buflen, type, data)
/* clang-format on */
