#include "base/log.h"

#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/setting.h"
#include "base/signals.h"
#include "base/sys.h"

static atomic_uint chosen;

static void choose_level(void)
{
	uint32_t level = LOG_LEVEL_WARN;

	setting_read(SETTING_LOG, &level);
	/* Helgrind does not understand pthread_once(), but sees no race with an exchange. */
	atomic_exchange(&chosen, level);
}

bool log_wants(enum log_level level)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, choose_level);
	return level <= chosen;
}

static int write_whole(int fd, const void *data, size_t size)
{
	sigset_t old;
	int written;

	signals_hold_for_write(&old);
	written = signals_release_after_write(&old, sys(write, fd, data, size));
	if (written < 0)
		return written;
	return (size_t)written == size ? 0 : -ENOSPC;
}

int log_append(const char *path, int flags, const void *data, size_t size)
{
	int err, fd = sys(openat, AT_FDCWD, path,
			  O_WRONLY | O_APPEND | O_CLOEXEC | O_NOCTTY | O_NONBLOCK | flags, 0666);

	if (fd < 0)
		return fd;
	err = write_whole(fd, data, size);
	sys(close, fd);
	return err;
}

/* Empty for standard error. */
static char file_prefix[LOG_PREFIX_SIZE];

/* This is read before main(), because programs clear and overwrite their environment. */
__attribute__((constructor(101))) static void choose_file(void)
{
	const char *prefix = secure_getenv(LOG_FILE_VARIABLE);

	if (prefix && strlen(prefix) >= sizeof(file_prefix))
		log_line("ignoring " LOG_FILE_VARIABLE ": it is too long");
	else if (prefix)
		memcpy(file_prefix, prefix, strlen(prefix) + 1);
}

/* No descriptor stays open, so the program cannot close ours, and a child gets its own file. */
static bool write_to_file(const char *line, size_t length)
{
	static atomic_bool has_failed;
	char path[LOG_PREFIX_SIZE + 16];
	int err;

	if (!*file_prefix)
		return false;
	snprintf(path, sizeof(path), "%s.%d", file_prefix, getpid());
	err = log_append(path, O_CREAT | O_NOFOLLOW, line, length);
	if (err && !atomic_exchange(&has_failed, true)) {
		char note[128];

		snprintf(note, sizeof(note), "urcm[%d]: cannot write to the log file: %s\n",
			 getpid(), error_text(err));
		write_whole(STDERR_FILENO, note, strlen(note));
	}
	return !err;
}

void log_line(const char *format, ...)
{
	int saved_errno = errno;
	char line[512];
	size_t length = snprintf(line, sizeof(line), "urcm[%d]: ", getpid());
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(line + length, sizeof(line) - length, format, arguments);
	va_end(arguments);
	length = strlen(line);
	line[length++] = '\n';
	if (!write_to_file(line, length))
		write_whole(STDERR_FILENO, line, length);
	errno = saved_errno;
}
