/*
 * Given no address, libfabric binds to loopback with port 0, and goes on to the other interfaces
 * only if that gives no device, as it does on Linux. If it got one, it would tell its peers to
 * connect to 127.0.0.1.
 */
#include <link.h>

#include "backend/user/user.h"

static int is_libfabric(struct dl_phdr_info *object, size_t size, void *unused)
{
	const char *name = basename(object->dlpi_name);

	/* Python's wheels put a hash after the stem. */
	return strncmp(name, "libfabric.so", strlen("libfabric.so")) == 0 ||
	       strncmp(name, "libfabric-", strlen("libfabric-")) == 0;
}

bool libfabric_may_be_probing(const union address *address)
{
	union ibv_gid gid = address_gid(&address->any);

	return gid_is_loopback(&gid) && !address_port(&address->any) && !call_is_reentrant() &&
	       dl_iterate_phdr(is_libfabric, NULL);
}
