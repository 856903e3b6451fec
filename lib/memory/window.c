#include "memory/window.h"

#include <assert.h>

void mw_unbind(struct region *window)
{
	if (!window->parent)
		return;
	assert(window->parent->window_count > 0);
	window->parent->window_count--;
	window->parent = NULL;
}

/* A window may grant remote rights that its region lacks. Writing needs LOCAL_WRITE, though. */
static struct region *find_parent(const struct domain *domain, const struct mw_binding *binding)
{
	bool writes = binding->access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC);

	return memory_find(domain, binding->region_key, binding->address, binding->length,
			   IBV_ACCESS_MW_BIND | (writes ? IBV_ACCESS_LOCAL_WRITE : 0));
}

/* A type 1 window can be rebound at any time; length 0 unbinds it. Type 2 must be unbound. */
static bool may_bind(const struct region *window, const struct mw_binding *binding)
{
	if (!window || !window->window_type)
		return because(false, "the QP's PD has no memory window with rkey %#x",
			       binding->window_key);
	if (window->window_type == IBV_MW_TYPE_1)
		return !(binding->access & IBV_ACCESS_ZERO_BASED) ||
		       because(false, "a type 1 window cannot have IBV_ACCESS_ZERO_BASED");
	if (window->parent)
		return because(false, "the type 2 window with rkey %#x is still bound",
			       window->key);
	return binding->length || because(false, "a type 2 window cannot be bound to 0 bytes");
}

bool mw_bind(const struct domain *domain, const struct mw_binding *binding)
{
	struct region *window = memory_at_index(domain, binding->window_key);
	struct region *parent = binding->length ? find_parent(domain, binding) : NULL;

	if (!may_bind(window, binding) || (binding->length && !parent))
		return false;
	mw_unbind(window);
	window->key = binding->window_key;
	if (!parent)
		return true;
	parent->window_count++;
	window->parent = parent;
	window->base = region_place(parent, binding->address);
	window->iova = binding->access & IBV_ACCESS_ZERO_BASED ? 0 : binding->address;
	window->length = binding->length;
	window->access = binding->access & ACCESS_REMOTE;
	window->pin = parent->pin;
	window->qpn = domain->qpn;
	return true;
}

struct region *mw_find_bound(const struct domain *domain, uint32_t key)
{
	struct region *window = memory_at_index(domain, key);

	if (!window || window->window_type != IBV_MW_TYPE_2 || window->key != key)
		return because(
			NULL,
			"rkey %#x cannot be invalidated: the PD has no type 2 window with that key",
			key);
	if (!window->parent || window->qpn != domain->qpn)
		return because(NULL,
			       "rkey %#x cannot be invalidated: it is not bound through this QP",
			       key);
	return window;
}
