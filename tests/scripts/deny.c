/*
 * usage: deny getrandom|ipv6 COMMAND...
 * Runs a command under a seccomp filter, as a container might. getrandom then fails with EPERM, or
 * an AF_INET6 socket with EAFNOSUPPORT.
 */
#include <errno.h>
#include <error.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { ANY_ARGUMENT = -1 };

/* Make system call @number fail with @failure if its first argument is @argument. */
static void deny(unsigned number, int argument, unsigned failure)
{
	enum { LOW_HALF = __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__ ? 4 : 0 };
	struct sock_filter filter[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 3),
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args) + LOW_HALF),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, argument, 0, argument != ANY_ARGUMENT),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | failure),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};

	if (prctl(PR_SET_NO_NEW_PRIVS, 1L, 0L, 0L, 0L) ||
	    prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER,
		  &(struct sock_fprog){ sizeof(filter) / sizeof(*filter), filter }))
		error(77, errno, "cannot install a seccomp filter");
}

int main(int argc, char **argv)
{
	const char *what = argc > 2 ? argv[1] : "";

	if (strcmp(what, "getrandom") == 0) {
		deny(SYS_getrandom, ANY_ARGUMENT, EPERM);
	} else if (strcmp(what, "ipv6") == 0) {
		deny(SYS_socket, AF_INET6, EAFNOSUPPORT);
	} else {
		error(2, 0, "usage: deny getrandom|ipv6 COMMAND...");
	}
	execvp(argv[2], &argv[2]);
	error(127, errno, "%s", argv[2]);
}
