/*
 * The 24-bit numbers of QPs and of XRC queues. Each begins with one of its shard's slots, so it is
 * unique on the host and locates its owner. The caller holds the main lock and that shard's.
 */
#pragma once

#include "base/table.h"
#include "fabric/fabric.h"

/* Starts out zero. */
struct numbers {
	struct table table;
	uint32_t cursor; /* goes round all of the slots, so a number comes back as late as it can */
};

/* Enter @node in the table, under an unused number. */
int numbers_add(struct numbers *numbers, struct fabric_shard *shard, struct table_node *node);

/* Whether it begins with a slot that another process could hold. */
bool number_is_foreign(const struct fabric *fabric, uint32_t number);
