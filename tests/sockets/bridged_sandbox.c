/* librspreload on a kernel that lacks some of Linux's calls, as gVisor's does. */
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "harness.h"
#include "sockets/bridged.h"

static void deny_option(int name)
{
	struct sock_filter steps[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_getsockopt, 0, 3),
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[2])),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, name, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOPROTOOPT),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};

	ck_assert(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
	ck_assert(!prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER,
			 &(struct sock_fprog){ COUNT(steps), steps }));
}

static bool is_bridged(int fd)
{
	struct sockaddr_storage name;

	return !syscall(SYS_getsockname, fd, &name, &(socklen_t){ sizeof(name) }) &&
	       name.ss_family == AF_UNIX;
}

TEST(sockets_are_told_apart_without_their_cookies)
{
	int other[2];

	deny_option(SO_COOKIE);
	connect_ends();
	ck_assert(is_bridged(near) && is_bridged(far));
	pass_byte();

	ck_assert(!socketpair(AF_UNIX, SOCK_STREAM, 0, other));
	ck_assert_int_eq(syscall(SYS_dup3, other[0], near, 0), near);
	ck_assert_int_eq(write(near, "x", 1), 1);
	ck_assert_int_eq(recv(other[1], &(char){ 0 }, 1, MSG_DONTWAIT), 1);
}
END_TEST
