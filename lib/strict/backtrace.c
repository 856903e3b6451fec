#include "strict/backtrace.h"

#include <errno.h>
#include <execinfo.h>
#include <link.h>

#include "base/log.h"
#include "base/thread.h"
#include "strict/symbols.h"

void backtrace_prepare(void)
{
	struct backtrace first;

	backtrace_take(&first);
	symbols_load();
}

void backtrace_take(struct backtrace *trace)
{
	trace->count = backtrace(trace->frames, BACKTRACE_FRAMES);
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

static int match_module(struct dl_phdr_info *info, size_t size, void *argument)
{
	struct module *module = argument;

	for (int i = 0; i < info->dlpi_phnum; i++) {
		const ElfW(Phdr) *segment = &info->dlpi_phdr[i];

		if (segment->p_type == PT_LOAD &&
		    module->address - info->dlpi_addr - segment->p_vaddr < segment->p_memsz) {
			module->base = info->dlpi_addr;
			module->path = *info->dlpi_name ? info->dlpi_name : program_invocation_name;
			return 1;
		}
	}
	return 0;
}

/* dladdr() would wait for any dlopen(), whose constructors might be waiting for our locks. */
static struct module module_of(uintptr_t address)
{
	struct module module = { .address = address, .path = "?" };

	dl_iterate_phdr(match_module, &module);
	return module;
}

/* Prints a line for each function that is inlined there too. Returns false after main(). */
static bool print_frame(struct symbols *symbols, int *number, const void *return_address)
{
	uintptr_t call = (uintptr_t)return_address - 1;
	struct module module = module_of(call);
	struct place places[MAX_INLINED];
	int count = symbols_find(symbols, call, places);

	for (const struct place *place = places; place < places + count; place++) {
		if (place->file)
			log_line("    #%d %s %s:%d", (*number)++, place->function, place->file,
				 place->line);
		else
			log_line("    #%d %s (%s+%#jx)", (*number)++, place->function, module.path,
				 (uintmax_t)(call - module.base));
	}
	return strcmp(places[count - 1].function, "main") != 0;
}

/* Our own thread's stack has only our frames, libevent's and libc's. */
static bool is_runtime_frame(const void *frame)
{
	struct module module = module_of((uintptr_t)frame);

	return module.base == module_of((uintptr_t)backtrace_print).base ||
	       strstr(module.path, "/libevent_core") || strstr(module.path, "/libc.so") ||
	       strstr(module.path, "/libpthread.so") || strstr(module.path, "/libasan.so");
}

struct frames {
	void *const *first, *const *end;
};

static void print_frames(const struct frames *frames, struct symbols *symbols)
{
	void *const *frame = frames->first;
	int number = 0;

	while (frame < frames->end && print_frame(symbols, &number, *frame))
		frame++;
}

static void *print_with_symbols(void *frames)
{
	struct symbols *symbols = symbols_open();

	print_frames(frames, symbols);
	symbols_close(symbols);
	return NULL;
}

/* libdw needs far more stack than the calling thread may have, so it gets a thread of its own. */
void backtrace_print(const struct backtrace *trace, const char *heading)
{
	struct frames frames = { trace->frames, trace->frames + trace->count };
	pthread_t printer;

	while (frames.first < frames.end && is_runtime_frame(*frames.first))
		frames.first++;
	if (frames.first == frames.end)
		return;
	log_line("  %s:", heading);
	if (thread_start_joinable(&printer, print_with_symbols, &frames))
		print_frames(&frames, NULL);
	else
		pthread_join(printer, NULL);
}
