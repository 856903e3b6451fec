/* The handle member of verbs objects, and the limits on how many objects there may be. */
#include "pair.h"

enum kind { PD, MR, MW, CQ, SRQ, AH, QP, KIND_COUNT };

struct object {
	void *pointer;
	uint32_t *handle;
};

#define OBJECT(call)                                                                               \
	({                                                                                         \
		__typeof__(call) made = (call);                                                    \
		(struct object){ made, made ? &made->handle : NULL };                              \
	})

static struct object create(enum kind kind)
{
	static struct ibv_ah_attr address = { .is_global = 1, .port_num = 1 };
	struct ibv_qp_init_attr qp = { .send_cq = far.cq,
				       .recv_cq = far.cq,
				       .qp_type = IBV_QPT_RC };

	switch (kind) {
	case PD:
		return OBJECT(ibv_alloc_pd(far.context));
	case MR:
		return OBJECT(ibv_reg_mr(far.pd, far.memory, 0, 0));
	case MW:
		return OBJECT(ibv_alloc_mw(far.pd, IBV_MW_TYPE_1));
	case CQ:
		return OBJECT(ibv_create_cq(far.context, 1, NULL, NULL, 0));
	case SRQ:
		return OBJECT(
			ibv_create_srq(far.pd, &(struct ibv_srq_init_attr){ .attr.max_wr = 1 }));
	case AH:
		if (!address.grh.dgid.global.interface_id)
			assert_ok(ibv_query_gid(far.context, 1, 0, &address.grh.dgid));
		return OBJECT(ibv_create_ah(far.pd, &address));
	default:
		return OBJECT(ibv_create_qp(far.pd, &qp));
	}
}

static int destroy(enum kind kind, void *object)
{
	switch (kind) {
	case PD:
		return ibv_dealloc_pd(object);
	case MR:
		return ibv_dereg_mr(object);
	case MW:
		return ibv_dealloc_mw(object);
	case CQ:
		return ibv_destroy_cq(object);
	case SRQ:
		return ibv_destroy_srq(object);
	case AH:
		return ibv_destroy_ah(object);
	default:
		return ibv_destroy_qp(object);
	}
}

TEST(live_objects_have_distinct_handles)
{
	uint32_t handles[2 * KIND_COUNT];

	open_node(&far);
	for (int i = 0; i < COUNT(handles); i++) {
		handles[i] = *create(i % KIND_COUNT).handle;
		for (int earlier = 0; earlier < i; earlier++)
			ck_assert_uint_ne(handles[earlier], handles[i]);
	}
}
END_TEST

LOOP_TEST(an_object_with_a_wrong_handle_is_not_destroyed, KIND_COUNT)
{
	struct object object;

	open_node(&far);
	object = create(_i);
	++*object.handle;
	ck_assert_int_eq(destroy(_i, object.pointer), ENOENT);
	--*object.handle;
	ck_assert_int_eq(destroy(_i, object.pointer), 0);
}
END_TEST

TEST(nothing_is_created_in_a_pd_with_a_wrong_handle)
{
	open_node(&far);
	far.pd->handle++;
	for (enum kind kind = MR; kind < KIND_COUNT; kind++)
		if (kind != CQ)
			assert_null(create(kind).pointer, ENOENT);
}
END_TEST

TEST(an_object_with_a_wrong_handle_is_not_queried_or_changed)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_RESET };
	struct ibv_srq_attr srq_attr = { 0 };
	struct ibv_srq *srq;

	create_qp(&far, IBV_QPT_UD, 0);
	srq = create(SRQ).pointer;
	far.qp->handle = far.cq->handle = far.mr->handle = srq->handle = UINT32_MAX;
	ck_assert_int_eq(ibv_modify_qp(far.qp, &attr, IBV_QP_STATE), ENOENT);
	ck_assert_int_eq(ibv_query_qp(far.qp, &attr, 0, &(struct ibv_qp_init_attr){ 0 }), ENOENT);
	ck_assert_int_eq(ibv_attach_mcast(far.qp, &(union ibv_gid){ { 0xff } }, 0), ENOENT);
	ck_assert_int_eq(ibv_resize_cq(far.cq, 1), ENOENT);
	assert_null(create(QP).pointer, ENOENT);
	ck_assert_int_eq(ibv_modify_srq(srq, &srq_attr, IBV_SRQ_LIMIT), ENOENT);
	ck_assert_int_eq(ibv_query_srq(srq, &srq_attr), ENOENT);
	assert_fails(ibv_rereg_mr(far.mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, 0), ENOENT);
}
END_TEST

static int limit_of(enum kind kind)
{
	struct ibv_device_attr attr;

	assert_ok(ibv_query_device(far.context, &attr));
	return (int[]){ attr.max_pd, attr.max_mr,  attr.max_mw,
			attr.max_cq, attr.max_srq, attr.max_ah }[kind];
}

/* QPs are left out, since a million of them take more than a gigabyte. */
LOOP_TEST(each_kind_of_object_stops_at_the_limit_that_the_device_gives, QP)
{
	int count = _i == PD || _i == MR || _i == CQ; /* the node has one of each */
	void *last = NULL, *next;
	int limit;

	open_node(&far);
	limit = limit_of(_i);
	for (; count <= limit && (next = create(_i).pointer); count++)
		last = next;
	ck_assert_int_eq(count, limit);
	assert_null(create(_i).pointer, ENOMEM);
	ck_assert_int_eq(destroy(_i, last), 0);
	ck_assert_ptr_nonnull(create(_i).pointer);
}
END_TEST
