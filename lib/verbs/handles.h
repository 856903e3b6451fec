/*
 * The `handle` member of verbs objects, and the limit on how many of each kind exist. No two live
 * objects have the same handle. The caller holds the control lock, except for handle_check().
 */
#pragma once

#include "base/reason.h"
#include "base/table.h"

enum object_kind {
	OBJECT_PD,
	OBJECT_MR,
	OBJECT_MW,
	OBJECT_CQ,
	OBJECT_QP,
	OBJECT_SRQ,
	OBJECT_AH,
	OBJECT_KIND_COUNT
};

/* Our copy of an object's handle. The program can overwrite the one in the public structure. */
struct handle {
	struct table_node by_number;
};

/* Choose an unused number and store it in *@number too. Returns -ENOMEM at the kind's limit. */
int handle_add(struct handle *handle, enum object_kind kind, uint32_t *number);
void handle_remove(struct handle *handle, enum object_kind kind);

/* Returns -ENOENT, as a kernel driver does, unless @number is the one that the object was given. */
static inline int handle_check(const struct handle *handle, uint32_t number)
{
	return handle->by_number.key == number ? 0
					       : refuse(ENOENT,
							"the object's handle member is %u, which "
							"is not the one it was given",
							number);
}
