/* The tree is a treap: a search tree by start, and a heap by a hash of each node's address. */
#include "memory/intervals.h"

#include "base/util.h"

enum { LEFT, RIGHT };

static uint64_t priority(const struct interval *node)
{
	uint64_t hash = (uintptr_t)node * UINT64_C(0x9e3779b97f4a7c15);

	return (hash ^ hash >> 32) * UINT64_C(0xd6e8feb86659fd93);
}

/* Intervals with the same start are ordered by their own addresses. */
static bool follows(const struct interval *a, const struct interval *b)
{
	return a->start != b->start ? a->start > b->start : (uintptr_t)a > (uintptr_t)b;
}

static struct interval *refresh(struct interval *node)
{
	node->highest_end = node->end;
	for (int side = LEFT; side <= RIGHT; side++)
		if (node->children[side])
			node->highest_end =
				MAX(node->highest_end, node->children[side]->highest_end);
	return node;
}

/* Each of the next three functions returns the new root of its subtree. */

/* NOLINTBEGIN(misc-no-recursion): the depth is logarithmic */
static struct interval *insert(struct interval *root, struct interval *node)
{
	struct interval *child;
	int side;

	if (!root)
		return refresh(node);
	side = follows(node, root) ? RIGHT : LEFT;
	child = root->children[side] = insert(root->children[side], node);
	if (priority(child) <= priority(root))
		return refresh(root);
	root->children[side] = child->children[!side];
	child->children[!side] = refresh(root);
	return refresh(child);
}

static struct interval *join(struct interval *left, struct interval *right)
{
	if (!left || !right)
		return left ? left : right;
	if (priority(left) > priority(right)) {
		left->children[RIGHT] = join(left->children[RIGHT], right);
		return refresh(left);
	}
	right->children[LEFT] = join(left, right->children[LEFT]);
	return refresh(right);
}

static struct interval *remove_node(struct interval *root, const struct interval *node)
{
	int side = follows(node, root) ? RIGHT : LEFT;

	if (root == node)
		return join(root->children[LEFT], root->children[RIGHT]);
	root->children[side] = remove_node(root->children[side], node);
	return refresh(root);
}

static struct interval *find(struct interval *root, const struct interval *after, uintptr_t start,
			     uintptr_t end)
{
	for (; root && root->highest_end > start; root = root->children[RIGHT]) {
		struct interval *earlier;

		if (after && !follows(root, after))
			continue;
		earlier = find(root->children[LEFT], after, start, end);
		if (earlier || root->start >= end)
			return earlier;
		if (root->end > start)
			return root;
	}
	return NULL;
}
/* NOLINTEND(misc-no-recursion) */

void intervals_insert(struct intervals *tree, struct interval *interval)
{
	interval->children[LEFT] = interval->children[RIGHT] = NULL;
	tree->root = insert(tree->root, interval);
}

void intervals_remove(struct intervals *tree, struct interval *interval)
{
	tree->root = remove_node(tree->root, interval);
}

struct interval *intervals_next(const struct intervals *tree, const struct interval *after,
				uintptr_t start, uintptr_t end)
{
	return find(tree->root, after, start, end);
}
