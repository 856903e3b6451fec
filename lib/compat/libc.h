/* The constants and functions that we use and that glibc 2.28 lacks. */
#pragma once

#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/udp.h>
#include <pthread.h>
#include <semaphore.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

/* The running kernel may be newer than the headers. If it is not, it refuses these. */
#ifndef F_SEAL_FUTURE_WRITE
#define F_SEAL_FUTURE_WRITE 0x10
#endif
#ifndef IPV6_MULTICAST_ALL
#define IPV6_MULTICAST_ALL 29
#endif
#ifndef MADV_POPULATE_READ
#define MADV_POPULATE_READ 22
#define MADV_POPULATE_WRITE 23
#endif
#ifndef UDP_SEGMENT
#define UDP_SEGMENT 103
#endif
#ifndef UDP_GRO
#define UDP_GRO 104
#endif
#ifndef SYS_close_range
#define SYS_close_range 436
#endif

#if !__GLIBC_PREREQ(2, 32)
#define strerrordesc_np(error) ((const char *)strerror(error))
#endif

#if !__GLIBC_PREREQ(2, 30)
static inline pid_t gettid(void)
{
	return (pid_t)syscall(SYS_gettid);
}

/* The older wait takes a CLOCK_REALTIME deadline, so setting the date changes its length. */
static inline struct timespec compat_realtime_deadline(clockid_t clock, const struct timespec *at)
{
	const long long ns_per_s = 1000000000;
	struct timespec now, real;
	long long ns;

	clock_gettime(clock, &now);
	clock_gettime(CLOCK_REALTIME, &real);
	ns = ((long long)real.tv_sec + at->tv_sec - now.tv_sec) * ns_per_s + real.tv_nsec +
	     at->tv_nsec - now.tv_nsec;
	return (struct timespec){ (time_t)(ns / ns_per_s), (long)(ns % ns_per_s) };
}

static inline int sem_clockwait(sem_t *semaphore, clockid_t clock, const struct timespec *at)
{
	struct timespec deadline = compat_realtime_deadline(clock, at);

	return sem_timedwait(semaphore, &deadline);
}
#endif
