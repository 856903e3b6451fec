/*
 * A preloaded library that caps socket buffers as the usual net.core.rmem_max and wmem_max do.
 * Those two are settings of the whole machine, which a benchmark should not change.
 */
#include <dlfcn.h>
#include <stdarg.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#define EXPORT __attribute__((visibility("default")))

static const int usual_max_bytes = 212992;
static long (*_Atomic libc_syscall)(long number, ...);

static const void *capped(int level, int name, const void *value)
{
	if (level != SOL_SOCKET || (name != SO_RCVBUF && name != SO_SNDBUF &&
				    name != SO_RCVBUFFORCE && name != SO_SNDBUFFORCE))
		return value;
	return value && *(const int *)value > usual_max_bytes ? &usual_max_bytes : value;
}

/* urcm sets its options through this function. */
EXPORT long syscall(long number, ...)
{
	va_list list;
	long args[6];

	va_start(list, number);
	for (int i = 0; i < 6; i++)
		args[i] = va_arg(list, long);
	va_end(list);
	if (number == SYS_setsockopt)
		args[3] = (long)capped((int)args[1], (int)args[2], (const void *)args[3]);
	if (!libc_syscall)
		libc_syscall = (long (*)(long, ...))dlsym(RTLD_NEXT, "syscall");
	return libc_syscall(number, args[0], args[1], args[2], args[3], args[4], args[5]);
}

EXPORT int setsockopt(int fd, int level, int name, const void *value, socklen_t size)
{
	return (int)syscall(SYS_setsockopt, (long)fd, (long)level, (long)name, value, (long)size,
			    0L);
}
