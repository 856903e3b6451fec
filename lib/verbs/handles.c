#include "verbs/handles.h"

#include "base/caps.h"
#include "host/adapter.h"

static struct table by_number;
static uint32_t next_number;
static unsigned counts[OBJECT_KIND_COUNT];

static unsigned limit_of(enum object_kind kind)
{
	switch (kind) {
	case OBJECT_QP:
		return adapter.limits[LIMIT_QP];
	case OBJECT_CQ:
		return adapter.limits[LIMIT_CQ];
	case OBJECT_MR:
		return adapter.limits[LIMIT_MR];
	case OBJECT_AH:
		return adapter.limits[LIMIT_AH];
	default:
		return MAX_OBJECTS;
	}
}

int handle_add(struct handle *handle, enum object_kind kind, uint32_t *number)
{
	if (counts[kind] == limit_of(kind))
		return refuse(ENOMEM, "the process has reached the limit of %u such objects",
			      limit_of(kind));
	do
		*number = next_number++;
	while (table_find(&by_number, *number));
	table_insert(&by_number, &handle->by_number, *number);
	counts[kind]++;
	return 0;
}

void handle_remove(struct handle *handle, enum object_kind kind)
{
	table_remove(&by_number, &handle->by_number);
	counts[kind]--;
}
