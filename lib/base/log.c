#include "base/log.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/setting.h"
#include "base/sys.h"

static uint32_t chosen = LOG_LEVEL_WARN;

static void choose_level(void)
{
	setting_read(SETTING_LOG, &chosen);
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

	va_start(arguments, format);
	vsnprintf(line + length, sizeof(line) - length, format, arguments);
	va_end(arguments);
	length = strlen(line);
	line[length++] = '\n';
	sys(write, STDERR_FILENO, line, length);
	errno = saved_errno;
}
