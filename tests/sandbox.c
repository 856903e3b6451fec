#include "sandbox.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/prctl.h>

#include "harness.h"

/* The action is taken if the call's word at @offset is @value. */
static void filter(int call, size_t offset, uint32_t value, uint32_t action)
{
	struct sock_filter steps[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 3),
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offset),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, action),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};

	ck_assert(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
	ck_assert(!prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER,
			 &(struct sock_fprog){ COUNT(steps), steps }));
}

void deny(int call, int error)
{
	filter(call, offsetof(struct seccomp_data, nr), call, SECCOMP_RET_ERRNO | error);
}

void kill_for(int call)
{
	filter(call, offsetof(struct seccomp_data, nr), call, SECCOMP_RET_KILL_PROCESS);
}

void deny_with_argument(int call, unsigned index, uint32_t value, int error)
{
	filter(call, offsetof(struct seccomp_data, args) + index * sizeof(uint64_t), value,
	       SECCOMP_RET_ERRNO | error);
}
