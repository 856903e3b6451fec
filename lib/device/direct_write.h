/* Which WRITEs go by the grants of shm/grants.h. Calls hold the lock of the QP's shard. */
#pragma once

#include "device/internal.h"

/* The QP has just taken this WRITE Only packet. */
void direct_write_allow(struct soft_qp *qp, const struct packet *packet);

/* As write_directly() in struct qp_ops. */
bool direct_write_make(struct qp *core, uint32_t rkey, uint64_t address,
		       const struct span *payload);
