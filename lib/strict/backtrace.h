/* Recording where the program made a call, and printing that later. */
#pragma once

#include "strict/symbols.h"

enum { BACKTRACE_FRAMES = 20 };

struct backtrace {
	int count;
	void *frames[BACKTRACE_FRAMES];
};

/*
 * Load the unwinder and libdw, which cannot be done under our locks. Returns false without libdw.
 */
bool backtrace_prepare(void);

/* Returns @trace. */
struct backtrace *backtrace_take(struct backtrace *trace);

/* The backtrace of the current call, which lasts until the end of the enclosing block. */
#define HERE backtrace_take(&(struct backtrace){ 0 })

/* Equal for two backtraces of the same place. */
uint64_t backtrace_hash(const struct backtrace *trace);

/* One call in a backtrace. A function that was inlined has a frame too. */
struct frame {
	struct place place;
	const char *module; /* the path of the program or library */
	uintptr_t offset;   /* in that module */
};

/*
 * Give @test the program's frames, from the innermost to main(), until it returns true. Returns
 * whether it did. With @wants_places, @test runs on another thread while this one waits; otherwise
 * each place is unknown.
 */
bool backtrace_search(const struct backtrace *trace, bool wants_places,
		      bool (*test)(const struct frame *frame, void *argument), void *argument);

struct dl_phdr_info;

/* Whether @address lies in one of the module's loaded segments. */
bool module_contains(const struct dl_phdr_info *module, uintptr_t address);
