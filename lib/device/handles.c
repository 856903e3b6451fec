#include "device/handles.h"

int handle_add(struct handles *handles, struct handle *handle, enum object_kind kind,
	       uint32_t *number)
{
	if (handles->counts[kind] == MAX_OBJECTS)
		return refuse(ENOMEM, "the process already has %d objects of this kind",
			      MAX_OBJECTS);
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
