/* Functions and source lines for addresses, from libdw. We can run without it. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { MAX_INLINED = 8 };

struct place {
	const char *function, *file; /* NULL if unknown */
	int line;
};

/* Returns whether libdw is installed. */
bool symbols_load(void);

/* Read this process's modules. The other calls take the NULL that this returns without libdw. */
struct symbols *symbols_open(void);
void symbols_close(struct symbols *symbols);

/* Returns a C++ name as it is in the source, for the caller to free; or NULL for any other name. */
char *symbols_demangle(const char *name);

/* Returns how many places there are, at least 1: each function after those inlined into it. */
int symbols_find(struct symbols *symbols, uintptr_t address, struct place places[MAX_INLINED]);
