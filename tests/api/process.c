#include "process.h"

#include <dirent.h>
#include <glob.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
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

/* Returns how often a thread has gone to sleep, or -1 if it is awake or has just ended. */
static long count_sleeps(const char *status_path)
{
	static const char key[] = "\nvoluntary_ctxt_switches:";
	FILE *file = fopen(status_path, "re");
	char text[4096] = "";
	const char *count;

	if (!file)
		return -1;
	count = fread(text, 1, sizeof(text) - 1, file) ? strstr(text, key) : NULL;
	fclose(file);
	if (!count || strstr(text, "\nState:\tR") || strstr(text, "\nState:\tD"))
		return -1;
	return strtol(count + strlen(key), NULL, 10);
}

/* The sum of count_sleeps() for the threads of @pid and of this process, without the caller. */
static long count_all_sleeps(pid_t pid)
{
	char pattern[64], own[32];
	glob_t threads;
	long sum = 0;

	snprintf(pattern, sizeof(pattern), "/proc/{self,%d}/task/*/status", pid);
	snprintf(own, sizeof(own), "/task/%ld/", syscall(SYS_gettid));
	assert_ok(glob(pattern, GLOB_BRACE, NULL, &threads));
	for (size_t i = 0; i < threads.gl_pathc && sum >= 0; i++) {
		long count =
			strstr(threads.gl_pathv[i], own) ? 0 : count_sleeps(threads.gl_pathv[i]);

		sum = count < 0 ? -1 : sum + count;
	}
	globfree(&threads);
	return sum;
}

/* The threads are read one by one. Two equal sums show that all were asleep at the same time. */
void await_sleep_with(struct process process)
{
	for (int waited_ms = 0; waited_ms < PATIENCE_MS; waited_ms++) {
		long sum = count_all_sleeps(process.pid);

		if (sum >= 0 && sum == count_all_sleeps(process.pid))
			return;
		usleep(1000);
	}
	ck_abort_msg("a thread never goes to sleep");
}

void await_sleep(void)
{
	await_sleep_with((struct process){ .pid = getpid() });
}

void settle(void)
{
	await_sleep();
	usleep(QUIET_MS * 1000);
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

void exit_in_raw_child(void)
{
	pid_t child = (pid_t)syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0);

	if (!child)
		exit(0);
	ck_assert_int_eq(waitpid(child, NULL, 0), child);
}
