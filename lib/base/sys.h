/*
 * System calls, made directly. libc's wrappers will not do: they are cancellation points, which
 * we must not meet while holding a lock, and a preloaded socket library may have replaced them.
 */
#pragma once

#include <errno.h>
#include <sys/syscall.h>
#include <unistd.h>

static inline int sys_result(long result)
{
	return result < 0 ? -errno : (int)result;
}

/* sys(bind, fd, ...) returns what the call does, or -errno. Pass sizes and offsets as longs. */
#define sys(call, ...) sys_result(syscall(SYS_##call, __VA_ARGS__))

/* The other way: what a call of ours returns for @result, which may be -errno. */
static inline ssize_t sys_return(ssize_t result)
{
	if (result >= 0)
		return result;
	errno = (int)-result;
	return -1;
}
