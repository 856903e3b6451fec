/*
 * Protection domains, parent domains and thread domains. A thread domain lets a driver leave out
 * locks, and a parent domain's allocators are for it to use or not. We take neither offer.
 */
#include <stdlib.h>

#include "verbs/calls.h"

struct soft_td {
	struct ibv_td ibv;
	unsigned users;
};

#define soft_td(td) container_of(td, struct soft_td, ibv)

static const struct object_type pd_type = { "PD", free }, td_type = { "thread domain", free };

void pd_add_users(struct ibv_pd *pd, enum object_kind kind, int count)
{
	soft_pd(pd)->users[kind] += count;
}

static void add_as_user(const struct soft_pd *pd, int count)
{
	if (pd->protection != &pd->ibv)
		pd_add_users(pd->protection, OBJECT_PD, count);
	if (pd->td)
		soft_td(pd->td)->users += count;
}

static int publish(struct soft_pd *pd)
{
	int err = handle_add(&pd->handle, OBJECT_PD, &pd->ibv.handle);

	if (!err)
		add_as_user(pd, 1);
	return err;
}

/* With @within, the new PD is a parent domain. */
static int create(struct ibv_context *context, struct ibv_pd *within, struct ibv_td *td,
		  struct ibv_pd **new)
{
	struct soft_pd *pd = malloc(sizeof(*pd));
	int err;

	if (!pd)
		return -ENOMEM;
	*pd = (struct soft_pd){ { context }, within ? pd_protection(within) : &pd->ibv, td };
	err = LOCKED(publish(pd));
	if (err) {
		free(pd);
		return err;
	}
	lifetime_begin(&pd_type, pd);
	*new = &pd->ibv;
	return 0;
}

EXPORT struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
	WATCH_CALL(ibv_alloc_pd, verbs_null);
	struct ibv_pd *pd = NULL;

	verbs_errno(context_check(context) ?: create(context, NULL, NULL, &pd));
	return pd;
}

static int check_parent(const struct ibv_context *context,
			const struct ibv_parent_domain_init_attr *attr)
{
	uint32_t unknown = attr->comp_mask & ~(IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS |
					       IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT);
	int err = unknown ? refuse(EINVAL, "comp_mask has unknown bits: %#x", unknown)
			  : check_part(context, attr, pd) ?: pd_check(attr->pd);

	return err || !attr->td ? err : lifetime_check(attr->td) ?: check_part(context, attr, td);
}

struct ibv_pd *soft_alloc_parent_domain(struct ibv_context *context,
					struct ibv_parent_domain_init_attr *attr)
{
	WATCH_CALL(ibv_alloc_parent_domain, verbs_null);
	int err = refuse_null(attr) ?: check_parent(context, attr);
	struct ibv_pd *pd = NULL;

	verbs_errno(err ?: create(context, attr->pd, attr->td, &pd));
	return pd;
}

static int withdraw(struct soft_pd *pd)
{
	const unsigned *users = pd->users;

	for (enum object_kind kind = 0; kind < OBJECT_KIND_COUNT; kind++)
		if (users[kind])
			return refuse(EBUSY,
				      "the PD is still used by %u QP(s), %u MR(s), %u SRQ(s), %u "
				      "AH(s), %u MW(s), %u CQ(s) and %u parent domain(s)",
				      users[OBJECT_QP], users[OBJECT_MR], users[OBJECT_SRQ],
				      users[OBJECT_AH], users[OBJECT_MW], users[OBJECT_CQ],
				      users[OBJECT_PD]);
	handle_remove(&pd->handle, OBJECT_PD);
	add_as_user(pd, -1);
	return 0;
}

EXPORT int ibv_dealloc_pd(struct ibv_pd *pd)
{
	WATCH_CALL(ibv_dealloc_pd, verbs_errno);
	int err = pd_check(pd);

	if (err || POSTPONED(ibv_dealloc_pd, pd))
		return verbs_errno(err);
	err = LOCKED(withdraw(soft_pd(pd)));
	if (!err)
		lifetime_end(&pd_type, pd);
	return verbs_errno(err);
}

/* Thread domains */

struct ibv_td *soft_alloc_td(struct ibv_context *context, struct ibv_td_init_attr *attr)
{
	WATCH_CALL(ibv_alloc_td, verbs_null);
	int err = context_check(context) ?: refuse_null(attr);
	struct soft_td *td;

	if (!err)
		err = refuse_above("comp_mask", attr->comp_mask, 0);
	td = err ? verbs_null(err) : calloc(1, sizeof(*td));
	if (!td)
		return NULL;
	td->ibv.context = context;
	lifetime_begin(&td_type, td);
	return &td->ibv;
}

static int check_unused(const struct soft_td *td)
{
	return td->users ? refuse(EBUSY, "the thread domain is still used by %u parent domain(s)",
				  td->users)
			 : 0;
}

int soft_dealloc_td(struct ibv_td *td)
{
	WATCH_CALL(ibv_dealloc_td, verbs_errno);
	int err = lifetime_check(td);

	if (err || POSTPONED(soft_dealloc_td, td))
		return verbs_errno(err);
	err = LOCKED(check_unused(soft_td(td)));
	if (!err)
		lifetime_end(&td_type, td);
	return verbs_errno(err);
}
