#include "base/mutex.h"

#include <time.h>
#include <unwind.h>

#include "base/lock.h"

_Thread_local unsigned mutexes_held[MUTEX_RANK_COUNT];

bool mutex_lock_or_give_up(struct mutex *mutex)
{
	struct timespec limit;

	clock_gettime(CLOCK_REALTIME, &limit);
	limit.tv_sec++;
	if (pthread_mutex_timedlock(&mutex->pthread, &limit))
		return false;
	mutexes_held[mutex->rank]++;
	return true;
}

#ifndef NDEBUG
static _Unwind_Reason_Code find_signal_frame(struct _Unwind_Context *frame, void *is_found)
{
	_Unwind_GetIPInfo(frame, is_found);
	return *(int *)is_found ? _URC_END_OF_STACK : _URC_NO_REASON;
}

/* A signal handler starts with whatever its thread held, which is no fault of our order. */
bool mutex_order_allows(unsigned rank)
{
	int is_in_handler = false;

	while (rank < MUTEX_RANK_COUNT && !mutexes_held[rank])
		rank++;
	if (rank == MUTEX_RANK_COUNT && !lock_state.held)
		return true;
	_Unwind_Backtrace(find_signal_frame, &is_in_handler);
	return is_in_handler;
}
#endif
