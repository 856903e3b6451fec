/*
 * An intrusive hash table with 64-bit keys, which need not be unique. A zeroed table is empty, and
 * an empty one holds no memory. Insertion cannot fail: a table that cannot grow gets slower.
 */
#pragma once

#include "base/util.h"

struct table_node {
	struct table_node *next;
	uint64_t key;
	bool is_linked;
};

struct table {
	struct table_node **buckets; /* NULL while @small serves as the only bucket */
	struct table_node *small;
	unsigned bucket_bits;
	size_t count;
};

/* NOLINTBEGIN(bugprone-macro-parentheses): @node is a name to declare */
#define table_for_key(node, table, key)                                                            \
	for (struct table_node *node = table_find(table, key); node; (node) = table_next(node))
/* NOLINTEND(bugprone-macro-parentheses) */

void table_insert(struct table *table, struct table_node *node, uint64_t key);

/* Does nothing to a node that is in no table. */
void table_remove(struct table *table, struct table_node *node);

/* The first node with @key, and the one after @node with the same key; NULL if there is none. */
struct table_node *table_find(const struct table *table, uint64_t key);
struct table_node *table_next(const struct table_node *node);
