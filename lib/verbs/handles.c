#include "verbs/handles.h"

int handle_add(struct handles *handles, struct handle *handle, enum object_kind kind,
	       uint32_t *number)
{
	if (handles->counts[kind] == handles->limits[kind])
		return refuse(ENOMEM, "the process has reached the limit of %u such objects",
			      handles->limits[kind]);
	do
		*number = handles->next_number++;
	while (table_find(&handles->by_number, *number));
	table_insert(&handles->by_number, &handle->by_number, *number);
	handles->counts[kind]++;
	return 0;
}

void handle_remove(struct handles *handles, struct handle *handle, enum object_kind kind)
{
	table_remove(&handles->by_number, &handle->by_number);
	handles->counts[kind]--;
}
