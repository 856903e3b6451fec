#include "shm/remote.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/sys.h"

/* A copy that nothing interrupts is over by then. */
#define USUAL_COPY_NS (200 * NS_PER_US)
#define LONGEST_COPY_NS (1000 * NS_PER_MS)

void remote_show(struct remote_card *ours)
{
	ours->pid = getpid();
	ours->word_size = sizeof(void *);
	ours->address = (uintptr_t)ours;
}

/* In a container, /proc may be missing, or list the processes of another namespace. */
static bool proc_has_our_ids(void)
{
	char text[16] = "";

	sys(readlinkat, AT_FDCWD, "/proc/self", text, sizeof(text) - 1);
	return strtol(text, NULL, 10) == getpid();
}

bool remote_probe(pid_t pid, const struct remote_card *theirs)
{
	uint64_t address = theirs->address, found = 0;
	struct iovec to = { &found, sizeof(found) };
	struct iovec from = { (void *)(uintptr_t)address, sizeof(found) };

	return theirs->pid == pid && theirs->word_size == sizeof(void *) && proc_has_our_ids() &&
	       sys(process_vm_readv, pid, &to, 1L, &from, 1L, 0L) > 0 && found == address;
}

/* The copier */

void remote_begin(struct remote_copy *ours, uint64_t subject, uint64_t address, size_t length)
{
	ours->range = (struct iovec){ (void *)(uintptr_t)address, length };
	store_relaxed(&ours->thread, syscall(SYS_gettid));
	atomic_store_explicit(&ours->subject, subject, memory_order_release);
	/* Pairs with the fence in remote_cut_off(). */
	atomic_thread_fence(memory_order_seq_cst);
}

static bool copy(long call, struct remote_copy *ours, pid_t pid, struct iovec here)
{
	return syscall(call, pid, &here, 1L, &ours->range, 1L, 0L) == (long)here.iov_len;
}

bool remote_read(struct remote_copy *ours, pid_t pid, void *to, size_t length)
{
	return copy(SYS_process_vm_readv, ours, pid, (struct iovec){ to, length });
}

bool remote_write(struct remote_copy *ours, pid_t pid, const void *from, size_t length)
{
	return copy(SYS_process_vm_writev, ours, pid, (struct iovec){ (void *)from, length });
}

void remote_end(struct remote_copy *ours)
{
	atomic_store_explicit(&ours->subject, 0, memory_order_release);
}

/* The owner */

/* A thread in the middle of a copy is running or waiting for a page: its state is R or D. */
static bool may_be_copying(pid_t pid, pid_t thread)
{
	char path[64], text[64] = ""; /* "ID (NAME) STATE ..." */
	const char *name_end;
	int fd;

	snprintf(path, sizeof(path), "/proc/%d/task/%d/stat", pid, thread);
	fd = sys(openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return fd != -ENOENT && fd != -ESRCH;
	sys(read, fd, text, sizeof(text) - 1);
	sys(close, fd);
	name_end = strrchr(text, ')');
	return name_end && (!strncmp(name_end, ") R", 3) || !strncmp(name_end, ") D", 3));
}

bool remote_cut_off(struct remote_copy *theirs, pid_t pid, uint64_t subject)
{
	uint64_t start_ns = clock_now_ns();

	/* Pairs with the fence in remote_begin(). */
	atomic_thread_fence(memory_order_seq_cst);
	while (theirs->subject == subject) {
		uint64_t waited_ns = clock_now_ns() - start_ns;

		if (waited_ns < USUAL_COPY_NS)
			continue;
		if (waited_ns > LONGEST_COPY_NS)
			return false;
		/* The system calls that follow order this before their look at the thread. */
		__atomic_store_n(&theirs->range.iov_len, 0, __ATOMIC_SEQ_CST);
		if (!may_be_copying(pid, theirs->thread))
			break;
		sys(sched_yield, 0);
	}
	return true;
}
