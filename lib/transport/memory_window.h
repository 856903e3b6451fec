/* Memory windows: binding one to a part of a region, and taking that back. */
#pragma once

#include "transport/memory.h"

/* It names both by key, since either may be gone before its turn in a send queue comes. */
struct mw_binding {
	uint64_t address, length;
	uint32_t window_key; /* that the window is to have */
	uint32_t region_key;
	unsigned access;
};

/* Returns false, and changes nothing, if the binding breaks a rule. */
bool mw_bind(const struct domain *domain, const struct mw_binding *binding);

/* The type 2 window with @key that is bound to this QP, or NULL. Only that can be invalidated. */
struct region *mw_find_bound(const struct domain *domain, uint32_t key);

/* Does nothing to a window that is not bound. */
void mw_unbind(struct region *window);
