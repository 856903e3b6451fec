/* The QPs of each shard, by number. */
#include "carrier/shm/slots.h"
#include "verbs/calls.h"
#include "verbs/direct_wake.h"
#include "verbs/xrc.h"

struct soft_qp *qp_table_find(uint32_t qpn)
{
	const struct shard *shard = own_shard_of(qpn);
	struct endpoint *endpoint = shard ? endpoint_find(&shard->endpoints, qpn) : NULL;

	return endpoint ? container_of(endpoint, struct soft_qp, core.endpoint) : NULL;
}

bool qps_exist(void)
{
	for_each_data_shard(shard)
		if (shard->endpoints.count)
			return true;
	return false;
}

int qp_table_add(struct soft_qp *qp)
{
	struct shard *shard = qp_shard(qp);
	int err = slots_add_number(shard, &shard->endpoints, &qp->core.endpoint.by_number);

	if (err)
		return err;
	qp->core.domain.qpn = qp->core.endpoint.by_number.key;
	list_append(&shard->qps, &qp->in_shard);
	if (qp->xrc_domain)
		xrc_domain_add_targets(qp->xrc_domain, 1);
	return 0;
}

void qp_table_remove(struct soft_qp *qp)
{
	assert(shard_is_locked(control_shard) && shard_is_locked(qp_shard(qp)));
	strict_forget_work(&qp->core);
	direct_wake_hide_qp(qp);
	qp_use_gid(qp, GID_INDEX_NONE);
	if (qp_is_live(qp))
		device_retire_traffic(qp);
	if (qp_is_live(qp) && qp->xrc_domain) {
		xrc_relay_free(qp);
		xrc_forget_stand_ins(qp);
		xrc_domain_add_targets(qp->xrc_domain, -1);
	}
	table_remove(&qp_shard(qp)->endpoints, &qp->core.endpoint.by_number);
	list_remove(&qp->in_shard);
	task_cancel(&qp->transmit);
	task_cancel(&qp->core.endpoint.resume);
}

/* An XRC target stays while another context or process has a handle on it. */
static void stop(struct soft_qp *qp, const struct ibv_context *context)
{
	list_for_each_entry(struct qp_handle, handle, &qp->handles, in_qp)
		if (handle->ibv.context == context)
			list_remove(&handle->in_qp);
	if (context &&
	    (!list_is_empty(&qp->handles) || !list_is_empty(&qp->holders) || qp->is_deputy))
		return;
	qp_modify(&qp->core, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_RESET }, IBV_QP_STATE);
	multicast_detach_all(qp);
	qp_table_remove(qp);
	if (qp->is_deputy)
		qp_put(qp);
}

void qps_stop(const struct ibv_context *context)
{
	for_each_qp(qp)
		stop(qp, context);
}
