#include "base/postpone.h"

#include <errno.h>
#include <sys/mman.h>

#include "base/log.h"

enum { MAX_POSTPONED = 1 << 18 };

/* It is mapped, because malloc() is not safe in a handler. Only the pages in use take memory. */
struct postponed {
	unsigned count;
	struct {
		postponed_call *call;
		void *object;
	} calls[MAX_POSTPONED];
};

COLD bool postpone(postponed_call *call, void *object)
{
	struct postponed *list = lock_state.postponed;

	if (!list)
		list = mmap(NULL, sizeof(*list), PROT_READ | PROT_WRITE,
			    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	if (list == MAP_FAILED || list->count == MAX_POSTPONED) {
		log_warn("no room to postpone a call from a signal handler; it is not carried out");
		return true;
	}
	list->calls[list->count].call = call;
	list->calls[list->count++].object = object;
	lock_state.postponed = list;
	return true;
}

COLD void postponed_run(void)
{
	struct postponed *list = lock_state.postponed;
	int saved_errno = errno;

	lock_state.postponed = NULL;
	for (unsigned i = 0; i < list->count; i++)
		list->calls[i].call(list->calls[i].object);
	munmap(list, sizeof(*list));
	errno = saved_errno;
}
