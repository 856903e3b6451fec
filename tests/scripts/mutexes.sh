#!/bin/bash
# The outer locks of lib/base/mutex.h: their order, and signal handlers that interrupt a holder.
# shellcheck source=tests/scripts/common.sh
. "${srcdir:?run the tests with make check}/tests/scripts/common.sh"
enter_namespace
ulimit -c 0

# order STATEMENTS: runs them with assertions on.
order() {
	$CC -D_GNU_SOURCE -pthread -I"$srcdir/lib" -o "$work/order" "$srcdir/lib/base/mutex.c" -x c - <<-C && "$work/order"
		#include <signal.h>
		#include "base/lock.h"
		#include "base/mutex.h"
		_Thread_local struct lock_state lock_state;
		struct mutex early = MUTEX_INIT(MUTEX_BATCH), twin = MUTEX_INIT(MUTEX_BATCH), late = MUTEX_INIT(MUTEX_ID_QP);
		void take_early(int signal) { mutex_lock(&early); }
		int main(void) { signal(SIGUSR1, take_early); $1; }
	C
}

check "an earlier rank, then a later one" order 'mutex_lock(&early); mutex_lock(&late)'
check "the other way round" ends 134 order_allows order 'mutex_lock(&late); mutex_lock(&early)'
check "the same after an unlock" order 'mutex_lock(&late); mutex_unlock(&late); mutex_lock(&early)'
check "two of a kind" ends 134 order_allows order 'mutex_lock(&early); mutex_lock(&twin)'
check "two of a kind that may nest" order 'mutex_lock(&early); mutex_lock_nested(&twin)'
check "under an inner lock" ends 134 order_allows order 'lock_state.held = 1; mutex_lock(&late)'
check "in a signal handler" order 'mutex_lock(&late); raise(SIGUSR1)'

# A signal comes just after each lock in turn that rdma_destroy_qp takes.
$CC -D_GNU_SOURCE -pthread -rdynamic -I"$srcdir/include" -o "$work/interrupted" -x c - -x none \
	lib/real/.libs/librdmacm.so -libverbs -ldl <<'C'
#include <dlfcn.h>
#include <rdma/rdma_cma.h>
#include <signal.h>

static struct rdma_cm_id *id;
static _Thread_local int locks_until_signal;

static void destroy_qp(int signal)
{
	rdma_destroy_qp(id);
}

int pthread_mutex_lock(pthread_mutex_t *mutex)
{
	int err = ((__typeof__(pthread_mutex_lock) *)dlsym(RTLD_NEXT, "pthread_mutex_lock"))(mutex);

	if (locks_until_signal && --locks_until_signal == 0)
		raise(SIGUSR1);
	return err;
}

int main(void)
{
	struct sockaddr_in address = { AF_INET, 0, { htonl(INADDR_LOOPBACK) } };
	int turn = 0;

	signal(SIGUSR1, destroy_qp);
	if (rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP) ||
	    rdma_resolve_addr(id, NULL, (struct sockaddr *)&address, 1000))
		return 1;
	while (!locks_until_signal) {
		if (rdma_create_qp(id, NULL, &(struct ibv_qp_init_attr){ .cap = { 1, 1 }, .qp_type = IBV_QPT_RC }))
			return 2;
		locks_until_signal = ++turn;
		rdma_destroy_qp(id);
		if (id->qp)
			return 3;
	}
	return turn > 1 ? 0 : 4;
}
C
check "a handler destroys the QP of an id whose lock its thread holds" timeout 20 "${run[@]}" "$work/interrupted"
finish
