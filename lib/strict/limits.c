/* The device's limits and the sizes of its queues, which --strict and --limit change. */
#include <stdlib.h>

#include "base/tally.h"
#include "strict/device.h"

void strict_prepare(struct driver *driver)
{
	const char *text = secure_getenv("URCM_LIMIT");
	struct limits_error error = { 0 };

	strict_start();
	tally_start();
	driver->limits = strict_has(STRICT_LIMITS) ? limits_of_soft_roce() : limits_of_device();
	if (text && *text)
		error = limits_read(&driver->limits, text);
	if (error.item)
		log_line("ignoring URCM_LIMIT, at '%.*s': %s", (int)strcspn(error.item, ","),
			 error.item, error.complaint);
	for (enum object_kind kind = 0; kind < OBJECT_KIND_COUNT; kind++)
		driver->handles.limits[kind] = MAX_OBJECTS;
	driver->handles.limits[OBJECT_QP] = driver->limits.of[LIMIT_QP];
	driver->handles.limits[OBJECT_CQ] = driver->limits.of[LIMIT_CQ];
	driver->handles.limits[OBJECT_MR] = driver->limits.of[LIMIT_MR];
	driver->handles.limits[OBJECT_AH] = driver->limits.of[LIMIT_AH];
}

void strict_describe(const struct driver *driver, struct ibv_device_attr *attr)
{
	const uint32_t *limit = driver->limits.of;

	attr->max_sge = attr->max_sge_rd = limit[LIMIT_SGE];
	attr->max_srq_sge = limit[LIMIT_SRQ_SGE];
	attr->max_qp_wr = attr->max_srq_wr = limit[LIMIT_WR];
	attr->max_cqe = limit[LIMIT_CQE];
	attr->max_qp_rd_atom = attr->max_qp_init_rd_atom = limit[LIMIT_RD_ATOMIC];
	attr->max_res_rd_atom = limit[LIMIT_RD_ATOMIC] * limit[LIMIT_QP];
	attr->max_qp = limit[LIMIT_QP];
	attr->max_cq = limit[LIMIT_CQ];
	attr->max_mr = limit[LIMIT_MR];
	attr->max_ah = limit[LIMIT_AH];
}

/* Most hardware rounds up, and programs that ask for too few entries get by on that. */
uint32_t strict_depth(uint32_t wanted, uint32_t limit)
{
	return strict_has(STRICT_QUEUE_SIZE) ? wanted : MIN(power_of_two_from(wanted), limit);
}
