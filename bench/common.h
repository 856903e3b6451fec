/* What the benchmark programs share. They use only public calls, and stop at the first failure. */
#pragma once

#include <arpa/inet.h>
#include <errno.h>
#include <error.h>
#include <fcntl.h>
#include <pthread.h>
#include <rdma/rdma_verbs.h>
#include <sched.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define MUST(ok) ((ok) ? (void)0 : (error(0, errno, "%s", #ok), exit(EXIT_FAILURE)))

static inline double clock_us(clockid_t clock)
{
	struct timespec now;

	MUST(!clock_gettime(clock, &now));
	return (double)now.tv_sec * 1e6 + (double)now.tv_nsec / 1e3;
}

static inline double now_us(void)
{
	return clock_us(CLOCK_MONOTONIC);
}

static inline void allow_most_descriptors(void)
{
	struct rlimit limit;

	MUST(!getrlimit(RLIMIT_NOFILE, &limit));
	limit.rlim_cur = limit.rlim_max;
	MUST(!setrlimit(RLIMIT_NOFILE, &limit));
}

static inline int count_from(const char *text)
{
	char *end;
	long count = strtol(text, &end, 10);

	if (*end || count < 0 || count > INT32_MAX)
		error(2, 0, "'%s' is no count", text);
	return (int)count;
}

/* Confine the calling thread to one core, and with it the threads that it starts later. */
static inline void pin(int cpu)
{
	cpu_set_t set;

	CPU_ZERO(&set);
	CPU_SET(cpu, &set);
	MUST(!sched_setaffinity(0, sizeof(set), &set));
}

/* Like fork(), but the child is killed when its parent ends. */
static inline pid_t fork_child(void)
{
	pid_t pid = fork();

	MUST(pid >= 0 && (pid || !prctl(PR_SET_PDEATHSIG, SIGKILL)));
	return pid;
}

/* Run @body in each of @count children, and wait until all have succeeded. */
static inline void run_children(int count, void (*body)(int self, int count))
{
	int status;

	for (int i = 0; i < count; i++) {
		if (fork_child() == 0) {
			body(i, count);
			_exit(0);
		}
	}
	for (int i = 0; i < count; i++)
		MUST(wait(&status) > 0 && status == 0);
}

/* Fork, and give each process a core of its own. Returns true in the child. */
static inline bool fork_server(void)
{
	pid_t pid = fork_child();

	pin(pid != 0);
	return pid == 0;
}

/*
 * The client moves to the network namespace of a file. Returns the server's address, in host order.
 */
static inline in_addr_t take_place(bool is_server, const char *address, const char *namespace)
{
	struct in_addr server;

	MUST(inet_aton(address, &server));
	MUST(is_server || !setns(open(namespace, O_RDONLY | O_CLOEXEC), CLONE_NEWNET));
	return ntohl(server.s_addr);
}

/* Zeroed memory that is shared with the children that are forked later. */
static inline void *shared_new(size_t size)
{
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE,
			    MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	MUST(memory != MAP_FAILED);
	return memory;
}

/* A barrier for @count processes. Make it before they are forked. */
static inline pthread_barrier_t *barrier_new(int count)
{
	pthread_barrier_t *barrier = shared_new(sizeof(*barrier));
	pthread_barrierattr_t attr;

	MUST(!pthread_barrierattr_init(&attr) &&
	     !pthread_barrierattr_setpshared(&attr, PTHREAD_PROCESS_SHARED));
	MUST(!pthread_barrier_init(barrier, &attr, count));
	return barrier;
}

/* The number that follows @key at the start of a line of a file, such as /proc/meminfo. */
static inline long read_field(const char *path, const char *key)
{
	FILE *file = fopen(path, "re");
	char line[128];

	do
		MUST(file && fgets(line, sizeof(line), file));
	while (strncmp(line, key, strlen(key)) != 0);
	fclose(file);
	return strtol(line + strlen(key), NULL, 10);
}

/* An IPv4 address, with @host in host order. It is valid until the thread's next call. */
static inline struct sockaddr *ipv4(in_addr_t host, int port)
{
	static _Thread_local struct sockaddr_in address;

	address = (struct sockaddr_in){ AF_INET, htons(port), { htonl(host) } };
	return (struct sockaddr *)&address;
}

static inline struct sockaddr *loopback(int port)
{
	return ipv4(INADDR_LOOPBACK, port);
}

/* A UDP socket that is connected to the other end's. The server's is at @address. */
static inline int udp_meet(bool is_server, struct sockaddr *address, pthread_barrier_t *barrier)
{
	int fd = socket(AF_INET, SOCK_DGRAM, 0);
	socklen_t size = sizeof(*address);

	MUST(!is_server || !bind(fd, address, size));
	pthread_barrier_wait(barrier);
	MUST(is_server ? recvfrom(fd, NULL, 0, 0, address, &size) == 0
		       : sendto(fd, "", 0, 0, address, size) == 0);
	MUST(!connect(fd, address, size));
	return fd;
}
