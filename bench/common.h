/* What the benchmark programs share. They use only public calls, and stop at the first failure. */
#pragma once

#include <errno.h>
#include <error.h>
#include <pthread.h>
#include <rdma/rdma_verbs.h>
#include <sched.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

#define MUST(ok) ((ok) ? (void)0 : (error(0, errno, "%s", #ok), exit(EXIT_FAILURE)))

static inline double now_us(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (double)now.tv_sec * 1e6 + (double)now.tv_nsec / 1e3;
}

static inline int count_from(const char *text)
{
	char *end;
	long count = strtol(text, &end, 10);

	if (*end || count < 0 || count > INT32_MAX)
		error(2, 0, "'%s' is no count", text);
	return (int)count;
}

/* The calling thread, and those that it goes on to start. */
static inline void pin(int cpu)
{
	cpu_set_t set;

	CPU_ZERO(&set);
	CPU_SET(cpu, &set);
	MUST(!sched_setaffinity(0, sizeof(set), &set));
}

/* Returns true in a child that ends with us. The two are then on a core each. */
static inline bool fork_server(void)
{
	pid_t pid = fork();

	MUST(pid >= 0 && (pid || !prctl(PR_SET_PDEATHSIG, SIGKILL)));
	pin(pid != 0);
	return pid == 0;
}

/* A barrier for @count processes. Make it before they are forked. */
static inline pthread_barrier_t *barrier_new(int count)
{
	pthread_barrier_t *barrier = mmap(NULL, sizeof(*barrier), PROT_READ | PROT_WRITE,
					  MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	pthread_barrierattr_t attr;

	MUST(barrier != MAP_FAILED && !pthread_barrierattr_init(&attr) &&
	     !pthread_barrierattr_setpshared(&attr, PTHREAD_PROCESS_SHARED));
	MUST(!pthread_barrier_init(barrier, &attr, count));
	return barrier;
}

static inline struct sockaddr *loopback(int port)
{
	static _Thread_local struct sockaddr_in address;

	address = (struct sockaddr_in){ AF_INET, htons(port), { htonl(INADDR_LOOPBACK) } };
	return (struct sockaddr *)&address;
}
