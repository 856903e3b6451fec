/* The verbs calls on memory windows. */
#include <stdlib.h>

#include "verbs/calls.h"

struct soft_mw {
	struct ibv_mw ibv;
	struct region region;
	struct handle handle;
};

#define soft_mw(mw) container_of(mw, struct soft_mw, ibv)

static const struct object_type mw_type = { "MW", free };

static int publish(struct soft_mw *mw)
{
	int err = handle_add(&mw->handle, OBJECT_MW, &mw->ibv.handle);

	if (err)
		return err;
	err = regions_add(&mw->region);
	if (err)
		handle_remove(&mw->handle, OBJECT_MW);
	return err;
}

struct ibv_mw *soft_alloc_mw(struct ibv_pd *pd, enum ibv_mw_type type)
{
	WATCH_CALL(ibv_alloc_mw, verbs_null);
	int err = type == IBV_MW_TYPE_1 || type == IBV_MW_TYPE_2
			  ? pd_check(pd)
			  : refuse(EINVAL, "type is %u, and must be 1 or 2", type);
	struct soft_mw *mw = err ? verbs_null(err) : malloc(sizeof(*mw));

	if (!mw)
		return NULL;
	mw->ibv = (struct ibv_mw){ .context = pd->context, .pd = pd, .type = type };
	mw->region = (struct region){ .pd = pd_protection(pd), .window_type = type };
	err = LOCKED(publish(mw));
	if (err) {
		free(mw);
		return verbs_null(err);
	}
	mw->ibv.rkey = mw->region.key;
	lifetime_begin(&mw_type, mw);
	return &mw->ibv;
}

int soft_dealloc_mw(struct ibv_mw *ibv)
{
	WATCH_CALL(ibv_dealloc_mw, verbs_errno);
	struct soft_mw *mw = soft_mw(ibv);
	int err = object_check(ibv, soft_mw, "MW");

	if (err || POSTPONED(soft_dealloc_mw, ibv))
		return verbs_errno(err);
	control_lock();
	handle_remove(&mw->handle, OBJECT_MW);
	regions_remove(&mw->region);
	control_unlock();
	lifetime_end(&mw_type, mw);
	return 0;
}

/* Binds a type 1 window. The device chooses its new key. */
int soft_bind_mw(struct ibv_qp *qp, struct ibv_mw *mw, struct ibv_mw_bind *bind)
{
	WATCH_CALL(ibv_bind_mw, verbs_errno);
	struct ibv_send_wr wr = { .wr_id = bind->wr_id,
				  .opcode = IBV_WR_BIND_MW,
				  .send_flags = bind->send_flags,
				  .bind_mw = { mw, ibv_inc_rkey(mw->rkey), bind->bind_info } };
	int err;

	shard_lock(qp_shard(soft_qp(qp)));
	err = sq_stage(soft_qp(qp), 0, &wr, NULL);
	if (!err) {
		sq_post(soft_qp(qp), 1);
		mw->rkey = wr.bind_mw.rkey;
	}
	shard_unlock(qp_shard(soft_qp(qp)));
	return verbs_errno(err);
}
