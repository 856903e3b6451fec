#include "process.h"

#include <dirent.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "ends.h"

struct process spawn(void (*body)(int parent, uint16_t port), uint16_t port)
{
	int pair[2];
	pid_t pid;

	assert_ok(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair));
	pid = fork();
	ck_assert_int_ge(pid, 0);
	close(pair[pid ? 1 : 0]);
	if (pid)
		return (struct process){ pid, pair[0] };
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	listener = client = server = (struct end){ 0 };
	body(pair[1], port);
	_exit(0);
}

static int wait_for(struct process process, int options)
{
	int status;

	ck_assert_int_eq(waitpid(process.pid, &status, options), process.pid);
	return status;
}

void join(struct process process)
{
	ck_assert_int_eq(wait_for(process, 0), 0);
	close(process.fd);
}

void kill_now(struct process process)
{
	assert_ok(kill(process.pid, SIGKILL));
	ck_assert(WIFSIGNALED(wait_for(process, 0)));
	close(process.fd);
}

void stop(struct process process)
{
	assert_ok(kill(process.pid, SIGSTOP));
	ck_assert(WIFSTOPPED(wait_for(process, WUNTRACED)));
}

bool has_stopped_or_ended(struct process process)
{
	siginfo_t change = { 0 };

	assert_ok(waitid(P_PID, process.pid, &change, WEXITED | WSTOPPED | WNOHANG | WNOWAIT));
	return change.si_pid;
}

void tell(int fd, uint64_t number)
{
	ck_assert_int_eq(write(fd, &number, sizeof(number)), sizeof(number));
}

uint64_t hear(int fd)
{
	uint64_t number;

	ck_assert_int_eq(read(fd, &number, sizeof(number)), sizeof(number));
	return number;
}

void connect_and_wait(int parent, uint16_t port)
{
	connect_to(&client, ip("127.0.0.1", port));
	tell(parent, (uintptr_t)client.buffer);
	tell(parent, client.mr->rkey);
	hear(parent);
}

int count_descriptors(void)
{
	DIR *directory = opendir("/proc/self/fd");
	int count = 0;

	while (readdir(directory))
		count++;
	closedir(directory);
	return count;
}

int capture_stderr(void)
{
	int ends[2];

	assert_ok(pipe(ends));
	ck_assert_int_eq(dup2(ends[1], STDERR_FILENO), STDERR_FILENO);
	return ends[0];
}

void expect_log(int log, const char *first, const char *second)
{
	char text[16384] = "";

	ck_assert(is_readable(log, PATIENCE_MS));
	ck_assert_int_gt(read(log, text, sizeof(text) - 1), 0);
	ck_assert_msg(strstr(text, first) && strstr(text, second), "the log says: %s", text);
}

void run(const char *command)
{
	ck_assert_int_eq(system(command), 0); /* NOLINT(cert-env33-c): the commands are our own */
}

static void filter(int call, uint32_t action)
{
	struct sock_filter steps[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, action),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};

	assert_ok(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
	assert_ok(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER,
			&(struct sock_fprog){ COUNT(steps), steps }));
}

void deny(int call, int error)
{
	filter(call, SECCOMP_RET_ERRNO | error);
}

void kill_for(int call)
{
	filter(call, SECCOMP_RET_KILL_PROCESS);
}
