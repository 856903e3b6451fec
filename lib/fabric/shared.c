#include "fabric/shared.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "base/sys.h"

/* Changes with the layout of anything in a link, as does the prefix of our names. */
#define GREETING "urcm link 1"

struct greeting {
	char text[sizeof(GREETING)];
	alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
	struct iovec piece;
	struct msghdr message;
};

static void *map(struct shared *at, int flags, int fd)
{
	void *memory = mmap(at, sizeof(*at), PROT_READ | PROT_WRITE, flags, fd, 0);

	return memory == MAP_FAILED ? NULL : memory;
}

struct shared *shared_reserve(void)
{
	return map(NULL, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1);
}

void shared_clear(struct shared *shared)
{
	map(shared, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1);
}

static void prepare(struct greeting *greeting)
{
	*greeting = (struct greeting){ .piece = { greeting->text, sizeof(greeting->text) },
				       .message = { .msg_iov = &greeting->piece,
						    .msg_iovlen = 1,
						    .msg_control = greeting->control,
						    .msg_controllen = CMSG_LEN(sizeof(int)) } };
}

static int send_greeting(int socket, int fd)
{
	struct greeting greeting;
	struct cmsghdr *control = (struct cmsghdr *)greeting.control;

	prepare(&greeting);
	memcpy(greeting.text, GREETING, sizeof(GREETING));
	*control = (struct cmsghdr){ .cmsg_len = CMSG_LEN(sizeof(fd)),
				     .cmsg_level = SOL_SOCKET,
				     .cmsg_type = SCM_RIGHTS };
	memcpy(CMSG_DATA(control), &fd, sizeof(fd));
	return sys(sendmsg, socket, &greeting.message, MSG_NOSIGNAL);
}

int shared_offer(struct shared *shared, int socket)
{
	int err, fd = sys(memfd_create, "urcm-link", MFD_CLOEXEC | MFD_ALLOW_SEALING);

	if (fd < 0)
		return fd;
	err = sys(ftruncate, fd, sizeof(*shared));
	if (!err)
		err = sys(fcntl, fd, F_ADD_SEALS,
			  (long)(F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL));
	if (!err)
		err = map(shared, MAP_SHARED | MAP_FIXED, fd) ? send_greeting(socket, fd) : -errno;
	sys(close, fd);
	return MIN(err, 0);
}

/* Memory that could shrink, or run out of huge pages, would let the peer send us SIGBUS. */
static bool is_safe_to_map(int fd)
{
	int seals = sys(fcntl, fd, F_GET_SEALS, 0L);
	struct statfs file_system;
	struct stat file;

	return seals > 0 && seals & F_SEAL_SHRINK && !fstatfs(fd, &file_system) &&
	       file_system.f_type == TMPFS_MAGIC && !fstat(fd, &file) &&
	       file.st_size == sizeof(struct shared);
}

int shared_accept(struct shared *shared, int socket)
{
	struct greeting greeting;
	struct cmsghdr *control;
	int length, fd;
	bool is_good;

	prepare(&greeting);
	length = sys(recvmsg, socket, &greeting.message, MSG_CMSG_CLOEXEC);
	if (length < 0)
		return length;
	control = CMSG_FIRSTHDR(&greeting.message);
	if (!control || control->cmsg_type != SCM_RIGHTS ||
	    control->cmsg_len != CMSG_LEN(sizeof(fd)))
		return -EPROTO;
	memcpy(&fd, CMSG_DATA(control), sizeof(fd));
	is_good = memcmp(greeting.text, GREETING, sizeof(GREETING)) == 0 && is_safe_to_map(fd) &&
		  map(shared, MAP_SHARED | MAP_FIXED, fd);
	sys(close, fd);
	return is_good ? 0 : -EPROTO;
}
