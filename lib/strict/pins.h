/* The checks of --strict on registered memory: its use after release, and RLIMIT_MEMLOCK. */
#pragma once

#include "memory/region.h"

/* Allocate a copy of @model whose every use is checked, and count @pages against RLIMIT_MEMLOCK. */
int strict_create_pin(const struct pin *model, struct range pages, struct pin **pin);
void strict_free_pin(struct pin *pin);

/* A position in the sequence of the device's writes to registered memory. */
uint64_t strict_write_count(void);

/* Whether the device may have written to any of @span since that position. */
bool strict_has_written(const struct span *span, uint64_t since);
