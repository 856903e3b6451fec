#include "preload/sockets/label.h"

#include <stddef.h>
#include <string.h>
#include <sys/un.h>

#include "base/random.h"
#include "base/sys.h"

#define PREFIX "\0urcm-bridge2"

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

int label_write(int fd, const struct label *label)
{
	union name name = { .address.sun_family = AF_UNIX };

	memcpy(name.prefix, PREFIX, sizeof(PREFIX));
	name.random = random_u64();
	name.label = *label;
	return sys(bind, fd, &name, NAME_SIZE);
}

static bool read_by(long call, int fd, struct label *label)
{
	int saved_errno = errno;
	union name name = { .address = { 0 } };
	socklen_t size = sizeof(name.address);

	syscall(call, fd, &name, &size);
	errno = saved_errno;
	*label = name.label;
	return name.family == AF_UNIX && size == NAME_SIZE &&
	       memcmp(name.prefix, PREFIX, sizeof(PREFIX)) == 0;
}

bool label_read(int fd, struct label *label)
{
	return read_by(SYS_getsockname, fd, label);
}

bool label_read_peer(int fd, struct label *label)
{
	return read_by(SYS_getpeername, fd, label);
}

int label_true_error(int fd, int error)
{
	struct label label;

	return error == ECONNRESET && label_read_peer(fd, &label) ? label.error : error;
}
