#include "base/reason.h"

#include <stdarg.h>
#include <stdio.h>

/* Small, because all of our thread-local data must fit the loader's reserve for dlopen(). */
static _Thread_local struct reason {
	int err;
	const char *err_name;
	char text[200];
} latest;

const char *reason_text(void)
{
	return latest.text;
}

void reason_record(int err, const char *err_name, const char *format, ...)
{
	/* An argument may be the previous reason, so that must stay until this one is complete. */
	struct reason reason = { err, err_name };
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(reason.text, sizeof(reason.text), format, arguments);
	va_end(arguments);
	latest = reason;
}

void reason_print(const char *format, ...)
{
	char event[200];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(event, sizeof(event), format, arguments);
	va_end(arguments);
	log_line("%s: %s", event, latest.text);
}

void explain_call(const char *call, int err)
{
	/* The calls that verbs.h makes through a pointer have prefixes of our own. */
	bool is_renamed = strncmp(call, "soft_", 5) == 0 || strncmp(call, "verbs_", 6) == 0;
	const char *prefix = is_renamed ? "ibv" : "", *rest = is_renamed ? strchr(call, '_') : call;

	if (!reason_is_wanted())
		return;
	if (latest.err == err)
		log_line("%s%s: %s: %s", prefix, rest, latest.err_name, latest.text);
	else if (err == -EDEADLK)
		log_line(
			"%s%s: EDEADLK: called from a signal handler that interrupted another call",
			prefix, rest);
	else if (err != -EAGAIN && err != -EINTR)
		log_line("%s%s: %s", prefix, rest, error_text(err));
	latest.err = 0;
}
