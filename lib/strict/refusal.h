/* Errors that only --strict gives. They are always reported, since nothing else would give them. */
#pragma once

#include "base/reason.h"
#include "strict/report.h"

/* These are refuse() and because() of base/reason.h, for the rule of @check. */
#define strict_refuse(check, error, ...)                                                           \
	(reason_record(-(error), #error, __VA_ARGS__), strict_report_refusal(check), -(error))
#define strict_because(check, result, ...)                                                         \
	(reason_record(0, NULL, __VA_ARGS__), strict_report_refusal(check), result)

/* Report this thread's latest reason. */
#define strict_report_refusal(check)                                                               \
	strict_report(check, WITNESSES({ "during", HERE }), "%s", reason_text())
