/*
 * Records a request after posting it, when another thread may have polled its completion.
 *
 * freedom: slow-call
 * racy: it can fail without that freedom too, if it is preempted
 * says: failed: recorded > i
 */
#include <pthread.h>

#include "../rig.h"

static _Atomic int recorded, handled;

static void *handle_completions(void *unused)
{
	for (int i = 0; i < CHAOS_ATTEMPTS; handled = ++i) {
		must(succeeds(send_cq));
		must(recorded > i);
	}
	return NULL;
}

int main(void)
{
	pthread_t thread;

	open_pair(1, 1);
	must(!pthread_create(&thread, NULL, handle_completions, NULL));
	for (int i = 0; i < CHAOS_ATTEMPTS; i++) {
		recorded += is_fixed;
		must(post_remote(IBV_WR_RDMA_WRITE, memory, memory + 8, 8, IBV_SEND_SIGNALED));
		recorded += !is_fixed;
		while (handled == i)
			sched_yield();
	}
	must(!pthread_join(thread, NULL));
	return close_all();
}
