/* Recording where the program made a call, and printing that later. */
#pragma once

#include <stdint.h>

enum { BACKTRACE_FRAMES = 20 };

struct backtrace {
	int count;
	void *frames[BACKTRACE_FRAMES];
};

/* Load the unwinder and, if it is installed, libdw. Neither can be loaded under our locks. */
void backtrace_prepare(void);

void backtrace_take(struct backtrace *trace);

/* Equal for two backtraces of the same place. */
uint64_t backtrace_hash(const struct backtrace *trace);

/* Print the program's frames under @heading. Prints nothing if all frames are the library's. */
void backtrace_print(const struct backtrace *trace, const char *heading);
