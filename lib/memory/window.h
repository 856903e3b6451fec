/* Memory windows: binding one to a part of a region, and unbinding it. */
#pragma once

#include "memory/region.h"

/*
 * A bind request. It holds keys and not pointers, because the program may destroy the window or the
 * region while the request waits in the send queue.
 */
struct mw_binding {
	uint64_t address, length;
	uint32_t window_key; /* the window's key after the bind */
	uint32_t region_key;
	unsigned access;
};

/* Returns false with the reason recorded, and changes nothing, if the binding breaks a rule. */
bool mw_bind(const struct domain *domain, const struct mw_binding *binding);

/* The type 2 window with @key that is bound to this QP, or NULL. Only that can be invalidated. */
struct region *mw_find_bound(const struct domain *domain, uint32_t key);

/* Does nothing to a window that is not bound. */
void mw_unbind(struct region *window);
