#include "strict/backtrace.h"

#include <errno.h>
#include <execinfo.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>

#include "base/thread.h"

bool backtrace_prepare(void)
{
	struct backtrace first;

	backtrace_take(&first);
	return symbols_load();
}

struct backtrace *backtrace_take(struct backtrace *trace)
{
	trace->count = backtrace(trace->frames, BACKTRACE_FRAMES);
	return trace;
}

uint64_t backtrace_hash(const struct backtrace *trace)
{
	uint64_t hash = 0;

	for (int i = 0; i < trace->count; i++)
		hash = (hash + (uintptr_t)trace->frames[i]) * UINT64_C(0x9e3779b97f4a7c15);
	return hash;
}

/* The executable or library that an address is in. */
struct module {
	uintptr_t address, base;
	const char *path;
};

bool module_contains(const struct dl_phdr_info *module, uintptr_t address)
{
	for (int i = 0; i < module->dlpi_phnum; i++) {
		const ElfW(Phdr) *segment = &module->dlpi_phdr[i];

		if (segment->p_type == PT_LOAD &&
		    address - module->dlpi_addr - segment->p_vaddr < segment->p_memsz)
			return true;
	}
	return false;
}

static int match_module(struct dl_phdr_info *info, size_t size, void *argument)
{
	struct module *module = argument;

	if (!module_contains(info, module->address))
		return 0;
	module->base = info->dlpi_addr;
	module->path = *info->dlpi_name ? info->dlpi_name : program_invocation_name;
	return 1;
}

/* dladdr() would wait for any dlopen(), whose constructors might be waiting for our locks. */
static struct module module_of(uintptr_t address)
{
	struct module module = { .address = address, .path = "?" };

	dl_iterate_phdr(match_module, &module);
	return module;
}

/*
 * Our own thread's stack has only our frames, libc's and libevent's, whose copy may have no name.
 */
static bool is_runtime_frame(const void *frame)
{
	struct module module = module_of((uintptr_t)frame);

	return module.base == module_of((uintptr_t)backtrace_take).base ||
	       strcmp(module.path, "?") == 0 || strstr(module.path, "/libevent_core") ||
	       strstr(module.path, "/libc.so") || strstr(module.path, "/libpthread.so") ||
	       strstr(module.path, "/libasan.so");
}

struct search {
	void *const *next, *const *end;
	bool (*test)(const struct frame *frame, void *argument);
	void *argument;
	bool has_found;
};

static void search_frames(struct search *search, struct symbols *symbols)
{
	for (; search->next < search->end; search->next++) {
		uintptr_t call = (uintptr_t)*search->next - 1;
		struct module module = module_of(call);
		struct place places[MAX_INLINED];
		int count = symbols_find(symbols, call, places);

		for (const struct place *place = places; place < places + count; place++) {
			struct frame frame = { *place, module.path, call - module.base };
			char *demangled = symbols_demangle(place->function);

			frame.place.function = demangled ?: place->function;
			search->has_found = search->test(&frame, search->argument);
			free(demangled);
			if (search->has_found ||
			    (place->function && strcmp(place->function, "main") == 0))
				return;
		}
	}
}

static void *search_with_symbols(void *search)
{
	struct symbols *symbols = symbols_open();

	search_frames(search, symbols);
	symbols_close(symbols);
	return NULL;
}

/* libdw needs far more stack than the calling thread may have, so it gets a thread of its own. */
bool backtrace_search(const struct backtrace *trace, bool wants_places,
		      bool (*test)(const struct frame *frame, void *argument), void *argument)
{
	struct search search = { trace->frames, trace->frames + trace->count, test, argument };
	int cancel_state, saved_errno = errno;
	pthread_t thread;

	while (search.next < search.end && is_runtime_frame(*search.next))
		search.next++;
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	if (wants_places && search.next < search.end &&
	    !thread_start_joinable(&thread, search_with_symbols, &search))
		pthread_join(thread, NULL);
	else
		search_frames(&search, NULL);
	pthread_setcancelstate(cancel_state, NULL);
	errno = saved_errno;
	return search.has_found;
}
