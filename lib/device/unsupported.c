/*
 * Verbs that the device does not have. Left to libibverbs they would take our objects for its own
 * and crash, so each fails here as it does on a device without the feature. No argument is read,
 * so they are defined by name alone, which also serves for those newer than our headers.
 */
#include "device/objects.h"

static int refuse_with_errno(void)
{
	return verbs_errno(-EOPNOTSUPP);
}

static int refuse_with_minus_one(void)
{
	return verbs_minus_one(-EOPNOTSUPP);
}

static void *refuse_with_null(void)
{
	return verbs_null(-EOPNOTSUPP);
}

#define REFUSE(name, way)                                                                          \
	EXPORT __typeof__(refuse_with_##way) refused_##name __asm__(#name)                         \
		__attribute__((alias("refuse_with_" #way)))

/* Vendor options, and link-layer addresses, which are the kernel's business. */
REFUSE(ibv_query_ece, errno);
REFUSE(ibv_set_ece, errno);
REFUSE(ibv_resolve_eth_l2_from_gid, errno);

/* Objects that the kernel shares between processes. The calls that undo these return nothing. */
REFUSE(ibv_import_device, null);
REFUSE(ibv_import_pd, null);
REFUSE(ibv_import_mr, null);
REFUSE(ibv_import_dm, null);
REFUSE(ibv_unimport_pd, errno);
REFUSE(ibv_unimport_mr, errno);
REFUSE(ibv_unimport_dm, errno);

/* Memory that is not simply the process's own. */
REFUSE(ibv_reg_dmabuf_mr, null);
REFUSE(ibv_alloc_dmah, null);
REFUSE(ibv_dealloc_dmah, errno);
REFUSE(ibv_dm_export_dmabuf_fd, minus_one);

/* Completion counters. */
REFUSE(_ibv_query_comp_cntr_caps, errno);
REFUSE(ibv_create_comp_cntr, null);
REFUSE(ibv_destroy_comp_cntr, errno);
REFUSE(ibv_qp_attach_comp_cntr, errno);
REFUSE(ibv_read_comp_cntr, errno);
REFUSE(ibv_read_err_comp_cntr, errno);
REFUSE(ibv_set_comp_cntr, errno);
REFUSE(ibv_set_err_comp_cntr, errno);
REFUSE(ibv_inc_comp_cntr, errno);
REFUSE(ibv_inc_err_comp_cntr, errno);
