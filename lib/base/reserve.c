#include "base/reserve.h"

#include <stdint.h>
#include <stdlib.h>

void *reserve_alloc(struct reserve *reserve)
{
	void *entry = malloc(reserve->entry_size);

	for (size_t i = 0; !entry && i < RESERVE_COUNT; i++) {
		if (!reserve->is_taken[i])
			entry = (char *)reserve->entries + i * reserve->entry_size;
		reserve->is_taken[i] = true;
	}
	return entry;
}

void reserve_free(struct reserve *reserve, void *entry)
{
	size_t i = ((uintptr_t)entry - (uintptr_t)reserve->entries) / reserve->entry_size;

	if (i < RESERVE_COUNT)
		reserve->is_taken[i] = false;
	else
		free(entry);
}
