/*
 * Why a call, a work request or a packet was refused.
 *
 * The code that finds a rule broken records the reason, and returns its error as usual. The code
 * that hands the error to the program prints one line, if URCM_LOG is "explain" or "debug":
 *
 *	if (index >= count)
 *		return refuse(EINVAL, "index is %u, and the table has %u entries", index, count);
 *
 * tests/strict/refusals.sh fails on an error that is written without one of these macros.
 */
#pragma once

#include <errno.h>

#include "base/log.h"
#include "base/util.h"

/* The arguments of a reason are evaluated only if it will be printed. */
#define reason_is_wanted() log_wants(LOG_LEVEL_EXPLAIN)

/* Evaluates to -@error, for a call that is to fail. */
#define refuse(error, ...)                                                                         \
	(reason_is_wanted() ? reason_record(-(error), #error, __VA_ARGS__) : (void)0, -(error))

/* Evaluates to @result, which is an error of another kind: a completion status, a NAK or NULL. */
#define because(result, ...)                                                                       \
	(reason_is_wanted() ? reason_record(0, NULL, __VA_ARGS__) : (void)0, result)

/* Evaluates to @result, an error whose reason has just been recorded by a function we called. */
#define same_reason(result) (result)

/* Each evaluates to 0 or -EINVAL, so that checks can be chained with ?: */
#define refuse_null(pointer) ((pointer) ? 0 : refuse(EINVAL, "%s is NULL", #pointer))
#define refuse_above(name, value, limit)                                                           \
	((value) <= (limit) ? 0                                                                    \
			    : refuse(EINVAL, "%s is %ju, above the limit of %ju", name,            \
				     (uintmax_t)(value), (uintmax_t)(limit)))

/* Print "CALL: ERROR: REASON". An error that came from the system may have no reason. */
COLD void explain_call(const char *call, int err);

/* Print "WHAT HAPPENED: REASON". */
#define explain(...) (reason_is_wanted() ? reason_print(__VA_ARGS__) : (void)0)

/* This thread's latest reason, for use within another. */
const char *reason_text(void);

/* For the macros above. */
COLD void reason_record(int err, const char *err_name, const char *format, ...)
	__attribute__((format(printf, 3, 4)));
COLD void reason_print(const char *format, ...) __attribute__((format(printf, 1, 2)));
