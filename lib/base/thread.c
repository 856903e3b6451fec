#include "base/thread.h"

#include <fcntl.h>
#include <glob.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/checkers.h"
#include "base/fork.h"
#include "base/signals.h"
#include "base/sys.h"
#include "base/util.h"

/* Several of our libraries may have threads in one process. These names identify them all. */
#define WORKER_NAME "urcm:worker"
#define REAPER_NAME "urcm:reaper"

enum { REAPER_INTERVAL_US = 50000 };

struct start {
	const char *name;
	void *(*run)(void *argument);
	void *argument;
	sem_t is_running;
};

static void *begin(void *argument)
{
	struct start *start = argument;
	void *(*run)(void *argument) = start->run;

	argument = start->argument;
	pthread_setname_np(pthread_self(), start->name);
	sem_post(&start->is_running);
	return run(argument);
}

/* A sanitizer holds locks while a thread starts, and a fork then would leave them held for ever. */
static int start_named(pthread_t *thread, struct start *start)
{
	int err, cancel_state;
	sigset_t old;

	sem_init(&start->is_running, 0, 0);
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	signals_hold(&old);
	err = pthread_create(thread, NULL, begin, start);
	while (!err && sem_wait(&start->is_running))
		continue;
	signals_release(&old);
	pthread_setcancelstate(cancel_state, NULL);
	sem_destroy(&start->is_running);
	/* Helgrind thinks that sem_post() wrote to the semaphore after it had woken us. */
	checkers_forget_accesses(start, sizeof(*start));
	return -err;
}

/*
 * A process ends with its last thread, and ours never end. So if the first thread calls
 * pthread_exit(), a reaper thread polls the others, and exits when only ours are left.
 */

struct census {
	unsigned passive; /* threads that are ours, the kernel's, or dead */
	unsigned active;
	long first_reaper;
};

static void count_thread(const char *stat_path, struct census *census)
{
	int fd = sys(openat, AT_FDCWD, stat_path, O_RDONLY | O_CLOEXEC);
	char text[64] = ""; /* "ID (NAME) STATE ..." */
	bool is_reaper;

	sys(read, fd, text, sizeof(text) - 1);
	sys(close, fd);
	is_reaper = strstr(text, "(" REAPER_NAME ")");
	if (is_reaper || strstr(text, "(" WORKER_NAME ")") || strstr(text, "(iou-") ||
	    strstr(text, ") Z "))
		census->passive++;
	else if (*text)
		census->active++;
	if (is_reaper && !census->first_reaper)
		census->first_reaper = strtol(text, NULL, 10);
}

static struct census take_census(void)
{
	struct census census = { 0 };
	glob_t paths = { 0 };

	glob("/proc/self/task/*/stat", 0, NULL, &paths);
	for (size_t i = 0; i < paths.gl_pathc; i++)
		count_thread(paths.gl_pathv[i], &census);
	globfree(&paths);
	return census;
}

unsigned threads_of_program(void)
{
	return take_census().active;
}

/* A listing can miss a thread that is being created. The directory's link count cannot. */
static bool is_time_to_exit(void)
{
	struct census before = take_census();
	struct stat tasks;

	return before.first_reaper == syscall(SYS_gettid) && !stat("/proc/self/task", &tasks) &&
	       tasks.st_nlink == 2 + before.passive && take_census().passive == before.passive;
}

static void *reap(void *unused)
{
	while (!is_time_to_exit())
		usleep(REAPER_INTERVAL_US);
	exit(EXIT_SUCCESS);
}

enum { HAS_WORKERS = 1, FIRST_THREAD_ENDED = 2, NEEDS_REAPER = HAS_WORKERS | FIRST_THREAD_ENDED };

static atomic_uint history;
static pthread_key_t first_thread_key;
static bool has_key;

static void record(unsigned event)
{
	unsigned old = atomic_fetch_or(&history, event);
	pthread_t reaper;

	if (old != NEEDS_REAPER && (old | event) == NEEDS_REAPER &&
	    !start_named(&reaper, &(struct start){ REAPER_NAME, reap }))
		pthread_detach(reaper);
}

static void first_thread_ended(void *unused)
{
	record(FIRST_THREAD_ENDED);
}

static void become_first_thread(void)
{
	history = 0;
	if (has_key)
		pthread_setspecific(first_thread_key, &first_thread_key);
}

/* If another thread loads this library, its end starts the reaper early, which is harmless. */
__attribute__((constructor)) static void follow_first_thread(void)
{
	has_key = !pthread_key_create(&first_thread_key, first_thread_ended);
	become_first_thread();
}

ON_FORK(FORK_THREADS)
{
	if (phase == FORK_IN_CHILD)
		become_first_thread();
}

int thread_start_joinable(pthread_t *thread, void *(*run)(void *argument), void *argument)
{
	int err = start_named(thread, &(struct start){ WORKER_NAME, run, argument });

	if (!err)
		record(HAS_WORKERS);
	return err;
}
