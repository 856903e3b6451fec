/* The process's QPs, and the delivery of packets to them by number. */
#include "device/internal.h"
#include "device/numbers.h"
#include "inspect/drops.h"
#include "inspect/status.h"

static struct numbers numbers;
static struct list all = LIST_INIT(all);

struct soft_qp *qp_table_find(uint32_t qpn)
{
	struct table_node *node = table_find(&numbers.table, qpn);

	return node ? container_of(node, struct soft_qp, by_number) : NULL;
}

static void drop(struct soft_qp *qp, enum drop_reason reason, const struct path *from)
{
	qp->drops[reason]++;
	drop_packet(reason, from);
}

static void deliver_to(struct soft_qp *qp, const struct packet *packet, const struct path *from)
{
	if (qp->core.type != IBV_QPT_UD && !fabric_is_from(&qp->core.path, from))
		drop(qp, DROP_WRONG_SENDER, from);
	else if (qp_receive(&qp->core, packet, from))
		qp->received_bytes += packet->length;
	else
		drop(qp, DROP_UNEXPECTED, from);
}

static void deliver(const struct packet *packet, const struct path *from)
{
	struct soft_qp *qp = qp_table_find(packet->dest_qpn);

	if (packet->dest_qpn == QPN_MULTICAST && from->slot == SLOT_OTHER_HOST)
		multicast_deliver(packet, from);
	else if (qp)
		deliver_to(qp, packet, from);
	else
		drop_packet(DROP_NO_RECEIVER, from);
}

static const struct path *find_path(uint32_t qpn)
{
	const struct soft_qp *qp = qp_table_find(qpn);

	return qp ? &qp->core.path : NULL;
}

static unsigned find_lane(uint32_t qpn)
{
	struct soft_qp *qp = qp_table_find(qpn);

	if (qp && lanes_are_joined)
		seat_follow(qp);
	return qp ? seat_find_lane(qp) : LANE_ANY;
}

static void describe_qps(void)
{
	list_for_each(node, &all) {
		const struct soft_qp *qp = container_of(node, struct soft_qp, in_all);
		const struct qp *core = &qp->core;
		struct status_record record = { STATUS_QP,
						.slot = core->path.slot,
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
		status_put(&record, qp_state_name(core->attr.qp_state));
	}
}

void qp_table_remove(struct soft_qp *qp)
{
	table_remove(&numbers.table, &qp->by_number);
	list_remove(&qp->in_all);
	task_cancel(&qp->transmit);
	task_cancel(&qp->sender.resume);
}

static void stop(struct soft_qp *qp)
{
	qp_modify(&qp->core, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_RESET }, IBV_QP_STATE);
	multicast_detach_all(qp);
	qp_table_remove(qp);
}

void qp_table_stop(const struct ibv_context *context)
{
	list_for_each(node, &all) {
		struct soft_qp *qp = container_of(node, struct soft_qp, in_all);

		list_for_each(handle, &qp->handles)
			if (container_of(handle, struct qp_handle, in_qp)->ibv.context == context)
				list_remove(handle);
		if (list_is_empty(&qp->handles))
			stop(qp);
	}
}

/* The numbers, and the work that is under way, stay with the parent. */
static void stop_in_child(struct task *hook)
{
	list_for_each(node, &all)
		stop(container_of(node, struct soft_qp, in_all));
}

int qp_table_add(struct soft_qp *qp)
{
	static struct task fork_hook = { .run = stop_in_child };
	static const struct fabric_qp_handlers handlers = { deliver, find_path, find_lane };
	static struct status_source source = { .describe = describe_qps };
	int err = numbers_add(&numbers, &qp->by_number);

	if (err)
		return err;
	fabric_on_packets(&handlers);
	status_add_source(&source);
	engine_on_fork(&fork_hook);
	qp->core.domain.qpn = qp->by_number.key;
	list_append(&all, &qp->in_all);
	return 0;
}
