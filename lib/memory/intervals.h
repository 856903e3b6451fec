/* An intrusive tree of address ranges, which may overlap. It allocates nothing. */
#pragma once

#include <stdint.h>

struct interval {
	uintptr_t start, end; /* these do not change while the interval is in a tree */
	struct interval *children[2];
	uintptr_t highest_end; /* in this subtree */
};

/* Starts out zero. */
struct intervals {
	struct interval *root;
};

void intervals_insert(struct intervals *tree, struct interval *interval);
void intervals_remove(struct intervals *tree, struct interval *interval);

/*
 * Of the intervals that overlap the range from @start to @end, in the order of their starts: the
 * one that follows @after, or the first if @after is NULL. Returns NULL if there is none.
 */
struct interval *intervals_next(const struct intervals *tree, const struct interval *after,
				uintptr_t start, uintptr_t end);
