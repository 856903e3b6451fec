/*
 * The checks of --strict on registered memory: its use after a release or a fork, and its amount.
 */
#pragma once

#include "memory/region.h"

/* Whether pins must be made by strict_create_pin(). */
bool strict_wants_pins(void);

/*
 * Allocate a copy of @model whose every use is checked, and count @pages as locked. Holds no lock.
 */
int strict_create_pin(const struct pin *model, struct range pages, struct pin **pin);
void strict_free_pin(struct pin *pin);

/* Call this in a forked child, whose existing regions belong to the parent. */
void strict_disown_pins(void);

/* A position in the sequence of the device's writes to registered memory. */
uint64_t strict_write_count(void);

/* Whether the device may have written to any of @span since that position. */
bool strict_has_written(const struct span *span, uint64_t since);
