/*
 * The 24-bit numbers of QPs and of XRC queues. Each begins with one of our slots, so it is unique
 * on the host and locates its process. The caller holds the engine lock.
 */
#pragma once

#include "base/table.h"

/* Starts out zero. */
struct numbers {
	struct table table;
	uint32_t cursor; /* goes round all of our slots, so a number comes back as late as it can */
};

/* Enter @node in the table, under an unused number. */
int numbers_add(struct numbers *numbers, struct table_node *node);

/* Whether it begins with the slot of some other process that could exist. */
bool number_is_foreign(uint32_t number);
