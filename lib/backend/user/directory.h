/*
 * Which process of this host listens at a destination. The first request asks the holder of the
 * port's name, and later ones use that answer while it holds. Calls are made under the engine lock.
 */
#pragma once

#include "backend/user/binding.h"
#include "base/list.h"

struct directory_query {
	struct list node; /* remove it to cancel the query */
	/* Gets what directory_find() would have returned. */
	void (*done)(struct directory_query *query, int slot);
};

/*
 * Returns the slot, to which a link is open; -ECONNREFUSED if nobody listens; -EINPROGRESS if
 * @query will be told; or another error.
 */
int directory_find(const struct destination *destination, struct directory_query *query);
