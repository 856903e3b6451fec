#include "base/table.h"

#include <stdlib.h>

enum { SMALL_LIMIT = 4, FIRST_BUCKET_BITS = 4 };

/* Fibonacci hashing: the top bits of the product depend on every bit of the key. */
static size_t bucket_index(const struct table *table, uint64_t key)
{
	return (key * UINT64_C(0x9e3779b97f4a7c15)) >> (64 - table->bucket_bits);
}

static struct table_node **bucket_of(struct table *table, uint64_t key)
{
	return table->buckets ? &table->buckets[bucket_index(table, key)] : &table->small;
}

static void push(struct table *table, struct table_node *node)
{
	struct table_node **bucket = bucket_of(table, node->key);

	node->next = *bucket;
	*bucket = node;
}

static void push_chain(struct table *table, struct table_node *chain)
{
	for (struct table_node *next; chain; chain = next) {
		next = chain->next;
		push(table, chain);
	}
}

static void grow(struct table *table)
{
	struct table old = *table;
	unsigned bits = old.buckets ? old.bucket_bits + 1 : FIRST_BUCKET_BITS;
	struct table_node **buckets = calloc((size_t)1 << bits, sizeof(struct table_node *));

	if (!buckets)
		return;
	*table = (struct table){ .buckets = buckets, .bucket_bits = bits, .count = old.count };
	push_chain(table, old.small);
	for (size_t i = 0; old.buckets && i < (size_t)1 << old.bucket_bits; i++)
		push_chain(table, old.buckets[i]);
	free(old.buckets);
}

void table_insert(struct table *table, struct table_node *node, uint64_t key)
{
	if (table->count >= (table->buckets ? (size_t)1 << table->bucket_bits : SMALL_LIMIT))
		grow(table);
	node->key = key;
	node->is_linked = true;
	push(table, node);
	table->count++;
}

void table_remove(struct table *table, struct table_node *node)
{
	struct table_node **at;

	if (!node->is_linked)
		return;
	for (at = bucket_of(table, node->key); *at != node;)
		at = &(*at)->next;
	*at = node->next;
	node->is_linked = false;
	if (--table->count == 0) {
		free(table->buckets);
		*table = (struct table){ 0 };
	}
}

static struct table_node *search(struct table_node *node, uint64_t key)
{
	while (node && node->key != key)
		node = node->next;
	return node;
}

struct table_node *table_find(const struct table *table, uint64_t key)
{
	return search(table->buckets ? table->buckets[bucket_index(table, key)] : table->small,
		      key);
}

struct table_node *table_next(const struct table_node *node)
{
	return search(node->next, node->key);
}
