/* An intrusive, circular list. A head is initialised; a node in no list has no next. */
#pragma once

#include "base/util.h"

struct list {
	struct list *next, *prev;
};

#define LIST_INIT(head)                                                                            \
	{                                                                                          \
		&(head), &(head)                                                                   \
	}

/*
 * Visit in order each object of @type whose @member is in the list. The body may remove the current
 * one, and no other.
 */
/* NOLINTBEGIN(bugprone-macro-parentheses): @entry is a name to declare */
#define list_for_each_entry(type, entry, head, member)                                             \
	for (type *entry = list_entry_after(head, head, type, member), *entry##_next;              \
	     entry && (entry##_next = list_entry_after(&entry->member, head, type, member), true); \
	     entry = entry##_next)

/* The object after @node, or NULL at the end of the list. */
#define list_entry_after(node, head, type, member)                                                 \
	((node)->next == (head) ? NULL : container_of((node)->next, type, member))
/* NOLINTEND(bugprone-macro-parentheses) */

static inline void list_init(struct list *head)
{
	head->next = head->prev = head;
}

static inline bool list_is_empty(const struct list *head)
{
	return head->next == head;
}

static inline bool list_is_linked(const struct list *node)
{
	return node->next != NULL;
}

static inline void list_append(struct list *head, struct list *node)
{
	node->next = head;
	node->prev = head->prev;
	head->prev->next = node;
	head->prev = node;
}

static inline void list_insert_after(struct list *place, struct list *node)
{
	list_append(place->next, node);
}

/* Does nothing to a node that is in no list. */
static inline void list_remove(struct list *node)
{
	if (!list_is_linked(node))
		return;
	node->prev->next = node->next;
	node->next->prev = node->prev;
	node->next = node->prev = NULL;
}

/* Append all of @from to @to, in order. */
static inline void list_move_all(struct list *to, struct list *from)
{
	if (list_is_empty(from))
		return;
	from->next->prev = to->prev;
	to->prev->next = from->next;
	from->prev->next = to;
	to->prev = from->prev;
	list_init(from);
}

/* Take every node out of the list. */
static inline void list_clear(struct list *head)
{
	while (!list_is_empty(head))
		list_remove(head->next);
}

/* Remove and return the first node, or NULL. */
static inline struct list *list_pop(struct list *head)
{
	struct list *node = head->next;

	if (node == head)
		return NULL;
	head->next = node->next;
	head->next->prev = head;
	node->next = NULL;
	return node;
}
