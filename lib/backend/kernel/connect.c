/* The connection handshake, and the QP attributes that result from it. */
#include "backend/kernel/ucma.h"

int backend_listen(struct backend_id *id, int backlog)
{
	struct rdma_ucm_listen command = { .id = id->handle, .backlog = backlog };

	return UCMA(id, LISTEN, command, 0);
}

static struct rdma_ucm_conn_param kernel_param(const struct rdma_conn_param *param)
{
	struct rdma_ucm_conn_param kernel = { .qp_num = param->qp_num,
					      .private_data_len = param->private_data_len,
					      .srq = param->srq,
					      .responder_resources = param->responder_resources,
					      .initiator_depth = param->initiator_depth,
					      .flow_control = param->flow_control,
					      .retry_count = param->retry_count,
					      .rnr_retry_count = param->rnr_retry_count,
					      .valid = 1 };

	if (param->private_data_len)
		memcpy(kernel.private_data, param->private_data, param->private_data_len);
	return kernel;
}

int backend_connect(struct backend_id *id, const struct rdma_conn_param *param,
		    const struct ibv_ece *ece)
{
	struct ucma_connect command = { .conn_param = kernel_param(param),
					.id = id->handle,
					.ece = { ece->vendor_id, ece->options } };

	return UCMA(id, CONNECT, command, 0);
}

/* This gives the child its uid, without which the kernel reports none of its events. */
int backend_accept(struct backend_id *id, const struct rdma_conn_param *param,
		   const struct ibv_ece *ece)
{
	struct ucma_accept command = { .uid = (uintptr_t)id,
				       .conn_param = kernel_param(param),
				       .id = id->handle,
				       .ece = { ece->vendor_id, ece->options } };

	ucma_remember_accepted(id);
	return UCMA(id, ACCEPT, command, 0);
}

/* The kernel sends the RTU on an ACCEPT command whose parameters are not marked valid. */
int backend_establish(struct backend_id *id)
{
	struct ucma_accept command = { .id = id->handle };

	return UCMA(id, ACCEPT, command, 0);
}

int backend_reject(struct backend_id *id, unsigned reason, const void *data, uint8_t length)
{
	struct ucma_reject command = { .id = id->handle,
				       .private_data_len = length,
				       .reason = reason };

	if (length)
		memcpy(command.private_data, data, length);
	return UCMA(id, REJECT, command, 0);
}

int backend_notify(struct backend_id *id, enum ibv_event_type event)
{
	struct rdma_ucm_notify command = { .id = id->handle, .event = event };

	return UCMA(id, NOTIFY, command, 0);
}

int backend_disconnect(struct backend_id *id)
{
	struct rdma_ucm_disconnect command = { .id = id->handle };

	return UCMA(id, DISCONNECT, command, 0);
}

int backend_qp_attr(struct backend_id *id, struct ibv_qp_attr *attr, int *mask)
{
	struct ib_uverbs_qp_attr kernel = { 0 };
	struct rdma_ucm_init_qp_attr command = { .response = (uintptr_t)&kernel,
						 .id = id->handle,
						 .qp_state = attr->qp_state };
	int err = UCMA(id, INIT_QP_ATTR, command, sizeof(kernel));

	if (err)
		return err;
	*mask = (int)kernel.qp_attr_mask;
	*attr = (struct ibv_qp_attr){ .qp_state = attr->qp_state,
				      .path_mtu = kernel.path_mtu,
				      .path_mig_state = kernel.path_mig_state,
				      .qkey = kernel.qkey,
				      .rq_psn = kernel.rq_psn,
				      .sq_psn = kernel.sq_psn,
				      .dest_qp_num = kernel.dest_qp_num,
				      .qp_access_flags = kernel.qp_access_flags,
				      .ah_attr = ucma_ah_attr(&kernel.ah_attr),
				      .alt_ah_attr = ucma_ah_attr(&kernel.alt_ah_attr),
				      .pkey_index = kernel.pkey_index,
				      .alt_pkey_index = kernel.alt_pkey_index,
				      .max_rd_atomic = kernel.max_rd_atomic,
				      .max_dest_rd_atomic = kernel.max_dest_rd_atomic,
				      .min_rnr_timer = kernel.min_rnr_timer,
				      .port_num = kernel.port_num,
				      .timeout = kernel.timeout,
				      .retry_cnt = kernel.retry_cnt,
				      .rnr_retry = kernel.rnr_retry,
				      .alt_port_num = kernel.alt_port_num,
				      .alt_timeout = kernel.alt_timeout };
	return 0;
}
