#include "strict/call_watch.h"

#include <stdlib.h>

#include "base/hint.h"
#include "base/postpone.h"
#include "base/reason.h"
#include "base/setting.h"
#include "base/tally.h"
#include "carrier/tap/fault_plan.h"
#include "strict/chaos.h"

atomic_bool calls_are_watched = true;

static FAST_THREAD_LOCAL bool is_in_call;
static _Atomic uint64_t counts[CALL_COUNT];

/* The tap names what is wrong with a bad plan. */
static void read_settings(void)
{
	const char *text = secure_getenv("URCM_FAULT"), *item;
	struct fault_plan plan;
	bool fails = text && !fault_plan_read(&plan, text, &item) && failures_set(&plan.failures);

	calls_are_watched = fails || secure_getenv(TALLY_VARIABLE) ||
			    secure_getenv(settings[SETTING_CHAOS].variable);
}

bool call_watch_start(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, read_settings);
	return calls_are_watched;
}

static bool is_in_paths_library(const struct frame *frame, void *unused)
{
	return strstr(frame->module, "/liburcm-paths.");
}

/* liburcm-paths opens and queries the device, to make the files that the program reads. */
NOINLINE static bool is_for_sysfs(enum call call)
{
	struct backtrace here;

	if (call > CALL_ibv_query_pkey && call != CALL_ibv_close_device)
		return false;
	backtrace_take(&here);
	here.count = MIN(here.count, 8);
	return backtrace_search(&here, false, is_in_paths_library, NULL);
}

static enum stall_point point_at(enum call call, bool is_after)
{
	switch (call) {
	case CALL_ibv_req_notify_cq:
		return is_after ? STALL_AFTER_ARMING : STALL_BEFORE_ARMING;
	case CALL_rdma_resolve_addr:
	case CALL_rdma_resolve_route:
	case CALL_rdma_connect:
	case CALL_rdma_accept:
	case CALL_rdma_disconnect:
	case CALL_ibv_post_send:
	case CALL_ibv_wr_complete:
		return is_after ? STALL_AFTER_STARTING : STALL_ELSEWHERE;
	default:
		return STALL_ELSEWHERE;
	}
}

/* cq_poll_watched() has a rule of its own. */
static void stall(const struct call_scope *scope, bool is_after)
{
	if (scope->call != CALL_ibv_poll_cq)
		chaos_stall(scope->place + is_after, point_at(scope->call, is_after));
}

HOT struct call_scope call_enter(enum call call)
{
	struct call_scope scope = { true, call };
	int error;

	if (is_in_call || call_is_reentrant() || !call_watch_start() || is_for_sysfs(call))
		return (struct call_scope){ 0 };
	is_in_call = true;
	if (call == CALL_rdma_listen)
		chaos_side = SIDE_PASSIVE;
	else if (call == CALL_rdma_connect && chaos_side == SIDE_UNKNOWN)
		chaos_side = SIDE_ACTIVE;
	scope.place = chaos_place() * CALL_COUNT + 2 * (uint64_t)call;
	stall(&scope, false);
	error = failures_take(call);
	if (error) {
		log_line("failing %s, as asked: %s", call_name(call), error_text(error));
		scope.err = -error;
	}
	return scope;
}

/* This waits for the end of the call, since the first one is what maps the tally. */
static void count(enum call call)
{
	uint64_t count = ++counts[call], most = tally ? tally->most_calls[call] : count;

	while (most < count &&
	       !atomic_compare_exchange_weak(&tally->most_calls[call], &most, count))
		continue;
}

HOT void call_leave_watched(const struct call_scope *scope)
{
	int saved_errno = errno;

	if (call_is_for_set_up(scope->call))
		count(scope->call);
	stall(scope, true);
	is_in_call = false;
	errno = saved_errno;
}
