/* Cutting off a process that is about to copy our memory. */
#include "shm/remote.h"

#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "harness.h"

enum { SUBJECT = 7 };

static struct remote_copy *copy;

/* The child's own memory stands in for the owner's, since any process may write to itself. */
static pid_t start_copier(bool stops)
{
	pid_t pid;

	copy = mmap(NULL, sizeof(*copy), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	pid = fork();
	if (!pid) {
		volatile char target = 0;

		alarm(20);
		remote_begin(copy, SUBJECT, (uintptr_t)&target, 1);
		if (!stops)
			for (;;)
				getpid();
		raise(SIGSTOP);
		remote_write(copy, getpid(), "x", 1);
		_exit(target);
	}
	while (copy->subject != SUBJECT)
		continue;
	return pid;
}

LOOP_TEST(a_copier_that_was_stopped_copies_nothing_once_it_is_cut_off, 2)
{
	pid_t pid = start_copier(true);
	int status;

	waitpid(pid, &status, WUNTRACED);
	ck_assert(remote_cut_off(copy, pid, _i ? SUBJECT : SUBJECT + 1));
	kill(pid, SIGCONT);
	waitpid(pid, &status, 0);
	/* An emulator may lack the system call, and then neither copies. */
	if (_i || process_vm_readv(getpid(), NULL, 0, NULL, 0, 0) == 0)
		ck_assert_int_eq(WEXITSTATUS(status), _i ? 0 : 'x');
}

TEST(a_copier_that_seems_never_to_finish_is_given_up_on_and_a_dead_one_is_not_waited_for)
{
	pid_t pid = start_copier(false);

	ck_assert(!remote_cut_off(copy, pid, SUBJECT));
	kill(pid, SIGKILL);
	waitpid(pid, NULL, 0);
	ck_assert(remote_cut_off(copy, pid, SUBJECT));
}
