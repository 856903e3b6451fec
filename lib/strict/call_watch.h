/*
 * The start and end of each of the program's calls, where --fault fails it, --chaos holds its
 * thread, and urcm run --sweep counts it. A call that the library makes within another is left
 * alone.
 */
#pragma once

#include "base/failures.h"

/* Also true until the first call has read the settings. */
extern atomic_bool calls_are_watched;

struct call_scope {
	bool is_outermost;
	enum call call;
	int err; /* 0, or the -errno that the call is to fail with */
	uint64_t place;
};

/* For the macro below. */
struct call_scope call_enter(enum call call);
void call_leave_watched(const struct call_scope *scope);

static inline void call_leave(const struct call_scope *scope)
{
	if (scope->is_outermost)
		call_leave_watched(scope);
}

/* Begins the function of a call. If that is to fail, the function returns @report(-errno). */
#define WATCH_CALL(name, report)                                                                   \
	__attribute__((cleanup(call_leave))) struct call_scope scope_ =                            \
		load_relaxed(&calls_are_watched) ? call_enter(CALL_##name)                         \
						 : (struct call_scope){ 0 };                       \
	if (scope_.err)                                                                            \
	return report(scope_.err)

/* Read the settings, unless a call has already. Returns calls_are_watched. It takes no lock. */
bool call_watch_start(void);
