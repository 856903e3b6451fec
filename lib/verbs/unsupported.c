/*
 * Verbs that the device does not have. Left to libibverbs they would take our objects for its own
 * and crash, so each fails here as it does on a device without the feature. No argument is read,
 * so they are defined by name alone, which also serves for those newer than our headers.
 */
#include "verbs/calls.h"

static void lacks(const char *call)
{
	verbs_result(call, refuse(EOPNOTSUPP, "the software device does not have this call"));
}

#define DEFINE(type, name, result)                                                                 \
	EXPORT type refused_##name(void) __asm__(#name);                                           \
	EXPORT type refused_##name(void)                                                           \
	{                                                                                          \
		lacks(#name);                                                                      \
		return result;                                                                     \
	}                                                                                          \
	struct needs_a_semicolon

#define RETURN_ERRNO(name) DEFINE(int, name, errno)
#define RETURN_MINUS_ONE(name) DEFINE(int, name, -1)
#define RETURN_NULL(name) DEFINE(void *, name, NULL)

/* Vendor options, and link-layer addresses, which are the kernel's business. */
RETURN_ERRNO(ibv_set_ece);
RETURN_ERRNO(ibv_resolve_eth_l2_from_gid);

/* Objects that the kernel shares between processes. The calls that undo these return nothing. */
RETURN_NULL(ibv_import_device);
RETURN_NULL(ibv_import_pd);
RETURN_NULL(ibv_import_mr);
RETURN_NULL(ibv_import_dm);
RETURN_ERRNO(ibv_unimport_pd);
RETURN_ERRNO(ibv_unimport_mr);
RETURN_ERRNO(ibv_unimport_dm);

/* Memory that is not simply the process's own. */
RETURN_NULL(ibv_reg_dmabuf_mr);
RETURN_NULL(ibv_alloc_dmah);
RETURN_ERRNO(ibv_dealloc_dmah);
RETURN_MINUS_ONE(ibv_dm_export_dmabuf_fd);

/* Completion counters. */
RETURN_ERRNO(_ibv_query_comp_cntr_caps);
RETURN_NULL(ibv_create_comp_cntr);
RETURN_ERRNO(ibv_destroy_comp_cntr);
RETURN_ERRNO(ibv_qp_attach_comp_cntr);
RETURN_ERRNO(ibv_read_comp_cntr);
RETURN_ERRNO(ibv_read_err_comp_cntr);
RETURN_ERRNO(ibv_set_comp_cntr);
RETURN_ERRNO(ibv_set_err_comp_cntr);
RETURN_ERRNO(ibv_inc_comp_cntr);
RETURN_ERRNO(ibv_inc_err_comp_cntr);

/* The CM tries this on every QP, so it fails without an explanation. */
EXPORT int refused_query_ece(void) __asm__("ibv_query_ece");
EXPORT int refused_query_ece(void)
{
	return errno = EOPNOTSUPP;
}

/* The calls that verbs.h makes through the context. The others need an object of one of these. */

/* clang-format off */
#define CONTEXT_CALLS(X) \
	X(struct ibv_flow *, ibv_create_flow, ibv_create_flow, NULL, \
	  struct ibv_qp *qp, struct ibv_flow_attr *attr) \
	X(struct ibv_flow_action *, ibv_create_flow_action_esp, create_flow_action_esp, NULL, \
	  struct ibv_context *context, struct ibv_flow_action_esp_attr *attr) \
	X(struct ibv_wq *, ibv_create_wq, create_wq, NULL, \
	  struct ibv_context *context, struct ibv_wq_init_attr *attr) \
	X(struct ibv_rwq_ind_table *, ibv_create_rwq_ind_table, create_rwq_ind_table, NULL, \
	  struct ibv_context *context, struct ibv_rwq_ind_table_init_attr *attr) \
	X(struct ibv_counters *, ibv_create_counters, create_counters, NULL, \
	  struct ibv_context *context, struct ibv_counters_init_attr *attr) \
	X(int, ibv_modify_cq, modify_cq, errno, \
	  struct ibv_cq *cq, struct ibv_modify_cq_attr *attr) \
	X(int, ibv_modify_qp_rate_limit, modify_qp_rate_limit, errno, \
	  struct ibv_qp *qp, struct ibv_qp_rate_limit_attr *attr) \
	X(int, ibv_post_srq_ops, post_srq_ops, (*bad = first, errno), \
	  struct ibv_srq *srq, struct ibv_ops_wr *first, struct ibv_ops_wr **bad)
/* clang-format on */

#define DEFINE_MEMBER(type, name, member, result, ...)                                             \
	static type refused_##member(__VA_ARGS__)                                                  \
	{                                                                                          \
		lacks(#name);                                                                      \
		return result;                                                                     \
	}
#define SET_MEMBER(type, name, member, ...) context->member = refused_##member;

CONTEXT_CALLS(DEFINE_MEMBER)

void unsupported_add_calls(struct verbs_context *context)
{
	CONTEXT_CALLS(SET_MEMBER)
}
