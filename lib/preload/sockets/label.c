#include "preload/sockets/label.h"

#include <rdma/rsocket.h>
#include <string.h>
#include <sys/un.h>

#include "base/random.h"
#include "base/sys.h"
#include "wire/address.h"

#define PREFIX "\0urcm-bridge1"

/* An abstract name, which the random number makes unique. */
union name {
	struct sockaddr_un address;
	struct {
		sa_family_t family;
		char prefix[sizeof(PREFIX)];
		uint64_t random;
		struct label label;
	};
};

enum { NAME_SIZE = offsetof(union name, label) + sizeof(struct label) };

int label_write(int fd, int rsocket, bool is_listener)
{
	union name name = { .address.sun_family = AF_UNIX };

	memcpy(name.prefix, PREFIX, sizeof(PREFIX));
	name.random = random_u64();
	name.label.is_listener = is_listener;
	rgetsockname(rsocket, (struct sockaddr *)&name.label.local,
		     &(socklen_t){ sizeof(name.label.local) });
	rgetpeername(rsocket, (struct sockaddr *)&name.label.remote,
		     &(socklen_t){ sizeof(name.label.remote) });
	return sys(bind, fd, &name, NAME_SIZE);
}

bool label_read(int fd, struct label *label)
{
	int saved_errno = errno;
	union name name = { 0 };
	socklen_t size = sizeof(name.address);

	sys(getsockname, fd, &name, &size);
	errno = saved_errno;
	*label = name.label;
	return name.family == AF_UNIX && size == NAME_SIZE &&
	       memcmp(name.prefix, PREFIX, sizeof(PREFIX)) == 0;
}

int label_give(const struct sockaddr_in6 *labelled, struct sockaddr *address, socklen_t *size)
{
	union address copy;

	return address_copy(&copy, (const struct sockaddr *)labelled)
		       ? address_give(&copy, address, size)
		       : -ENOTCONN;
}
