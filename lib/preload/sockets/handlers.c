#include "preload/sockets/handlers.h"

#include "base/signals.h"
#include "base/sys.h"
#include "preload/replace.h"

typedef void handler_function(int signal, siginfo_t *info, void *context);

enum {
	/* Higher numbers are real-time signals, which are queued and keep their order. */
	STANDARD_SIGNALS = 32,
	/* The kernel uses no more of a siginfo_t than this. */
	INFO_SIZE = 48,
	SLOTS = 16,
};

/* Shared with the thread's signal wrappers. As when it is blocked, a signal is kept only once. */
static _Thread_local struct {
	volatile bool defers;
	_Atomic uint32_t deferred, have_info; /* a bit for each signal */
	char infos[STANDARD_SIGNALS][INFO_SIZE];
	bool blocks;
	sigset_t mask;
} thread;

/* Set for good once the program has had a handler that could not be wrapped. */
static atomic_bool must_block;

/*
 * The handler that each wrapper calls. A slot is never reused, so we keep no table by signal that
 * vfork(), a race or libc's own calls could make stale. Odd slots are for handlers with SA_SIGINFO.
 */
static handler_function *_Atomic slots[SLOTS];

/* Deferring */

void handlers_defer(void)
{
	if (must_block)
		handlers_block();
	else
		thread.defers = true;
}

static void raise_again(int signal, bool has_info)
{
	siginfo_t info = { 0 };

	memcpy(&info, thread.infos[signal], INFO_SIZE);
	if (!has_info || sys(rt_tgsigqueueinfo, getpid(), syscall(SYS_gettid), signal, &info))
		raise(signal);
}

const sigset_t *handlers_block(void)
{
	if (thread.blocks)
		return &thread.mask;
	signals_hold(&thread.mask);
	thread.blocks = true;
	for (int signal = 1; signal < STANDARD_SIGNALS; signal++)
		if (thread.deferred & 1U << signal)
			raise_again(signal, thread.have_info & 1U << signal);
	thread.deferred = thread.have_info = 0;
	return &thread.mask;
}

/* Make all deferred signals pending before delivering any, since a handler may jump away. */
void handlers_resume(void)
{
	thread.defers = false;
	atomic_signal_fence(memory_order_seq_cst);
	if (thread.deferred)
		handlers_block();
	if (!thread.blocks)
		return;
	thread.blocks = false;
	signals_release(&thread.mask);
}

/* Wrappers */

/* abort() does not wait for its signal, and a fault would only happen again. */
static bool is_urgent(int signal)
{
	return signal == SIGABRT || signal_is_fault(signal);
}

/* Returns whether the signal has been deferred. @info is NULL if the handler gets none. */
static bool try_deferring(int signal, const siginfo_t *info)
{
	uint32_t bit;

	if (!(thread.defers || thread.deferred) || (unsigned)signal >= STANDARD_SIGNALS ||
	    is_urgent(signal))
		return false;
	bit = 1U << signal;
	if (!(atomic_fetch_or(&thread.deferred, bit) & bit) && info) {
		memcpy(thread.infos[signal], info, INFO_SIZE);
		thread.have_info |= bit;
	}
	return true;
}

/* clang-format off */
#define EACH_SLOT(X) \
	X(0) X(1) X(2) X(3) X(4) X(5) X(6) X(7) X(8) X(9) X(10) X(11) X(12) X(13) X(14) X(15)
/* clang-format on */

/* Some handlers use the third argument without asking for it, so all are passed on. */
#define DEFINE_WRAPPER(slot)                                                                       \
	static void wrapper_##slot(int signal, siginfo_t *info, void *context)                     \
	{                                                                                          \
		if (!try_deferring(signal, (slot) % 2 ? info : NULL))                              \
			slots[slot](signal, info, context);                                        \
	}
#define LIST_WRAPPER(slot) wrapper_##slot,

EACH_SLOT(DEFINE_WRAPPER)

static handler_function *const wrappers[SLOTS] = { EACH_SLOT(LIST_WRAPPER) };

/* Returns NULL if all the slots are taken. */
static handler_function *find_wrapper(handler_function *handler, bool has_info)
{
	for (int slot = has_info; slot < SLOTS; slot += 2) {
		handler_function *known = NULL;

		if (atomic_compare_exchange_strong(&slots[slot], &known, handler) ||
		    known == handler)
			return wrappers[slot];
	}
	return NULL;
}

static bool is_handler(const struct sigaction *action)
{
	return action->sa_handler != SIG_DFL && action->sa_handler != SIG_IGN &&
	       action->sa_handler != SIG_ERR && action->sa_handler != SIG_HOLD;
}

/* With SA_RESETHAND, a signal that was raised again would find no handler. */
static void wrap(int signal, struct sigaction *action)
{
	handler_function *wrapper = NULL;

	if (!is_handler(action) || is_urgent(signal))
		return;
	if (signal < STANDARD_SIGNALS && !(action->sa_flags & SA_RESETHAND))
		wrapper = find_wrapper(action->sa_sigaction, action->sa_flags & SA_SIGINFO);
	if (wrapper)
		action->sa_sigaction = wrapper;
	else
		must_block = true;
}

static void unwrap(struct sigaction *action)
{
	for (int slot = 0; slot < SLOTS; slot++) {
		if (action->sa_sigaction == wrappers[slot]) {
			action->sa_sigaction = slots[slot];
			return;
		}
	}
}

/* The calls that install handlers */

#define REPLACE_SIGACTION(name)                                                                    \
	REPLACE(int, name, int signal, const struct sigaction *action, struct sigaction *old)      \
	{                                                                                          \
		struct sigaction wrapped = action ? *action : (struct sigaction){ 0 };             \
		int result;                                                                        \
                                                                                                   \
		wrap(signal, &wrapped);                                                            \
		result = NEXT(name)(signal, action ? &wrapped : NULL, old);                        \
		if (!result && old)                                                                \
			unwrap(old);                                                               \
		return result;                                                                     \
	}

#define REPLACE_SIGNAL(name, flags)                                                                \
	REPLACE(sighandler_t, name, int number, sighandler_t handler)                              \
	{                                                                                          \
		struct sigaction action = { .sa_handler = handler, .sa_flags = (flags) };          \
                                                                                                   \
		wrap(number, &action);                                                             \
		action.sa_handler = NEXT(name)(number, action.sa_handler);                         \
		unwrap(&action);                                                                   \
		return action.sa_handler;                                                          \
	}

REPLACE_SIGACTION(sigaction)
REPLACE_SIGACTION(__sigaction)
REPLACE_SIGNAL(signal, 0)
REPLACE_SIGNAL(bsd_signal, 0)
REPLACE_SIGNAL(ssignal, 0)
REPLACE_SIGNAL(sigset, 0)
REPLACE_SIGNAL(sysv_signal, SA_RESETHAND)
REPLACE_SIGNAL(__sysv_signal, SA_RESETHAND)
