/* Each shard's QPs, and the delivery of packets to them by number. */
#include "fabric/receive.h"
#include "transport/migration.h"
#include "verbs/calls.h"
#include "verbs/direct_wake.h"
#include "verbs/qp_traffic.h"

static struct driver_shard *table_of(struct driver *driver, const struct fabric_shard *shard)
{
	return &driver->shards[shard->shard->index];
}

struct soft_qp *qp_table_find(struct driver *driver, const struct fabric_shard *shard, uint32_t qpn)
{
	struct table_node *node = table_find(&table_of(driver, shard)->qpns.table, qpn);

	return node ? container_of(node, struct soft_qp, by_number) : NULL;
}

static void drop(struct soft_qp *qp, enum drop_reason reason, const struct path *from)
{
	qp->drops[reason]++;
	drop_packet(&qp->driver->fabric->drops, reason, from);
}

void driver_receive(struct driver *driver, struct fabric_shard *shard, const struct packet *packet,
		    const struct path *from)
{
	struct soft_qp *qp = qp_table_find(driver, shard, packet->dest_qpn);

	assert(shard_is_locked(shard->shard));
	if (!qp)
		drop_packet(&driver->fabric->drops, DROP_NO_RECEIVER, from);
	else if (qp->core.type != IBV_QPT_UD && !fabric_is_from(shard, &qp->core.path, from) &&
		 !migration_is_requested(&qp->core, packet, from))
		drop(qp, DROP_WRONG_SENDER, from);
	else if (!qp_deliver(qp, packet, from))
		drop(qp, DROP_UNEXPECTED, from);
}

const struct path *driver_find_path(struct driver *driver, struct fabric_shard *shard, uint32_t qpn)
{
	const struct soft_qp *qp = qp_table_find(driver, shard, qpn);

	return qp ? &qp->core.path : NULL;
}

static void describe(const struct soft_qp *qp, struct status *status)
{
	const struct qp *core = &qp->core;
	struct status_record record = { STATUS_QP,
					.peer = core->path.peer,
					.qpn = core->domain.qpn,
					.remote_qpn = core->attr.dest_qp_num,
					.qp_type = core->type,
					.sent_bytes = core->sent_bytes,
					.received_bytes = qp->received_bytes,
					.resent = core->resent };

	if (!gid_is_any(&core->path.remote)) {
		record.local = address_from_ip(&core->path.local, 0, 0);
		record.remote = address_from_ip(&core->path.remote, 0, 0);
	}
	for (size_t i = 0; i < DROP_REASON_COUNT; i++)
		record.drops[i] = qp->drops[i];
	status_put(status, &record, qp_state_name(core->attr.qp_state));
}

void driver_describe(struct driver *driver, struct status *status)
{
	runtime_lock_others(driver->runtime);
	for (unsigned i = 0; i < SHARD_COUNT; i++)
		list_for_each(node, &driver->shards[i].qps)
			describe(container_of(node, struct soft_qp, in_shard), status);
	runtime_unlock_others(driver->runtime);
}

int qp_table_add(struct soft_qp *qp)
{
	struct driver_shard *table = table_of(qp->driver, qp->sender.shard);
	int err = numbers_add(&table->qpns, qp->sender.shard, &qp->by_number);

	if (err)
		return err;
	qp->core.domain.qpn = qp->by_number.key;
	list_append(&table->qps, &qp->in_shard);
	qp->is_watched |= qp->driver->fabric->has_downed_port;
	qp->driver->qp_count++;
	return 0;
}

void qp_table_remove(struct soft_qp *qp)
{
	assert(runtime_is_locked(qp->driver->runtime) && shard_is_locked(qp_shard(qp)));
	direct_wake_hide_qp(qp);
	if (qp->by_number.is_linked)
		device_retire_qp(qp);
	qp->driver->qp_count -= qp->by_number.is_linked;
	table_remove(&table_of(qp->driver, qp->sender.shard)->qpns.table, &qp->by_number);
	list_remove(&qp->in_shard);
	task_cancel(&qp->transmit);
	task_cancel(&qp->sender.resume);
}

static void stop(struct soft_qp *qp)
{
	qp_modify(&qp->core, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_RESET }, IBV_QP_STATE);
	strict_forget_sends(qp);
	multicast_detach_all(qp);
	qp_table_remove(qp);
}

/* An XRC target stays while another context has a handle on it. */
static void drop_handles(struct soft_qp *qp, const struct ibv_context *context)
{
	list_for_each(node, &qp->handles)
		if (container_of(node, struct qp_handle, in_qp)->ibv.context == context)
			list_remove(node);
}

void qp_table_stop(struct driver *driver, const struct ibv_context *context)
{
	for (unsigned i = 0; i < SHARD_COUNT; i++) {
		list_for_each(node, &driver->shards[i].qps) {
			struct soft_qp *qp = container_of(node, struct soft_qp, in_shard);

			drop_handles(qp, context);
			if (!context || list_is_empty(&qp->handles))
				stop(qp);
		}
	}
}
