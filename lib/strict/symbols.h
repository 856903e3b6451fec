/* Functions and source lines for addresses, from libdw. It is optional, to build and to run. */
#pragma once

#include <stdint.h>

enum { MAX_INLINED = 8 };

struct place {
	const char *function; /* "?" if unknown */
	const char *file;     /* NULL if unknown */
	int line;
};

void symbols_load(void);

/* Read this process's modules. The other calls take the NULL that this returns without libdw. */
struct symbols *symbols_open(void);
void symbols_close(struct symbols *symbols);

/* Returns how many places there are, at least 1: each function after those inlined into it. */
int symbols_find(struct symbols *symbols, uintptr_t address, struct place places[MAX_INLINED]);
