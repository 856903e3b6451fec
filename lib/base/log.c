#include "base/log.h"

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

void log_line(const char *format, ...)
{
	int saved_errno = errno;
	char line[512];
	size_t length = snprintf(line, sizeof(line), "urcm[%d]: ", getpid());
	va_list arguments;
	sigset_t old;

	va_start(arguments, format);
	vsnprintf(line + length, sizeof(line) - length, format, arguments);
	va_end(arguments);
	length = strlen(line);
	line[length++] = '\n';
	signals_hold_for_write(&old);
	signals_release_after_write(&old, sys(write, STDERR_FILENO, line, length));
	errno = saved_errno;
}
