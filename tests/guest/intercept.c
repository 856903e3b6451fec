/*
 * urcm makes its system calls through syscall(), and the program's definition of that comes first.
 */
#include "guest/intercept.h"

#include <stdarg.h>

#include "preload/replace.h"

static _Thread_local void (*interceptor)(long call);

void intercept_system_calls(void (*before)(long call))
{
	interceptor = before;
}

/* Like the C library's, this passes on six arguments, however many the caller gave. */
__attribute__((no_sanitize("address"))) REPLACE(long, syscall, long call, ...)
{
	long word[6];
	va_list arguments;

	va_start(arguments, call);
	for (size_t i = 0; i < ARRAY_SIZE(word); i++)
		word[i] = va_arg(arguments, long);
	va_end(arguments);
	if (interceptor)
		interceptor(call);
	return NEXT(syscall)(call, word[0], word[1], word[2], word[3], word[4], word[5]);
}
