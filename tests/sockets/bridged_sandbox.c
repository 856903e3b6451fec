/* librspreload on a kernel that lacks some of Linux's calls, as gVisor's does. */
#include <errno.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "harness.h"
#include "sandbox.h"
#include "sockets/bridged.h"

static bool is_bridged(int fd)
{
	struct sockaddr_storage name;

	return !syscall(SYS_getsockname, fd, &name, &(socklen_t){ sizeof(name) }) &&
	       name.ss_family == AF_UNIX;
}

TEST(sockets_are_told_apart_without_their_cookies)
{
	int other[2];

	deny_with_argument(SYS_getsockopt, 2, SO_COOKIE, ENOPROTOOPT);
	connect_ends();
	ck_assert(is_bridged(near) && is_bridged(far));
	pass_byte();

	ck_assert(!socketpair(AF_UNIX, SOCK_STREAM, 0, other));
	ck_assert_int_eq(syscall(SYS_dup3, other[0], near, 0), near);
	ck_assert_int_eq(write(near, "x", 1), 1);
	ck_assert_int_eq(recv(other[1], &(char){ 0 }, 1, MSG_DONTWAIT), 1);
}
END_TEST
