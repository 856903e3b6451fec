/*
 * Spare entries, for data that must be kept even if malloc() fails. The owner supplies the locking.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum { RESERVE_COUNT = 1024 };

struct reserve {
	void *entries; /* RESERVE_COUNT of them */
	size_t entry_size;
	bool is_taken[RESERVE_COUNT];
};

/* An entry from the heap, or failing that from the reserve; or NULL. */
void *reserve_alloc(struct reserve *reserve);
void reserve_free(struct reserve *reserve, void *entry);
