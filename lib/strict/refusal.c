#include "strict/refusal.h"

#include "strict/report.h"

void strict_report_refusal(enum strict_check check)
{
	struct backtrace here;

	backtrace_take(&here);
	lock_take(&strict_lock);
	strict_report(check, WITNESSES({ "during", &here }), "%s", reason_text());
	lock_release(&strict_lock);
}
