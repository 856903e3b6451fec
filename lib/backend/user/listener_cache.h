/*
 * Which process of this host listens at a destination. The first request asks the holder of the
 * port's name, and later ones use that answer while it holds. Calls hold the control lock.
 */
#pragma once

#include "backend/user/binding.h"
#include "base/list.h"

struct listener_query {
	struct list node; /* remove it to cancel the query */
	/* Gets what listener_find() would have returned. */
	void (*done)(struct listener_query *query, int slot);
};

/*
 * Returns the slot, to which a link is open; -ECONNREFUSED if nobody listens; -EINPROGRESS if
 * @query will be told; or the error that kept us from reaching the listener.
 */
int listener_find(const struct destination *destination, struct listener_query *query);

/* Open queries are not told. */
void listener_cache_clear(void);
