/* The process's QPs, and the delivery of packets to them by number. */
#include "device/internal.h"
#include "device/numbers.h"
#include "fabric/drops.h"

static struct numbers numbers;
static struct list all = LIST_INIT(all);

struct soft_qp *qp_table_find(uint32_t qpn)
{
	struct table_node *node = table_find(&numbers.table, qpn);

	return node ? container_of(node, struct soft_qp, by_number) : NULL;
}

static void deliver(const struct packet *packet, const struct path *from)
{
	struct soft_qp *qp = qp_table_find(packet->dest_qpn);

	if (packet->dest_qpn == QPN_MULTICAST && from->slot == SLOT_OTHER_HOST)
		multicast_deliver(packet, from);
	else if (!qp)
		drop_packet(DROP_NO_RECEIVER, from);
	else if (qp->core.type != IBV_QPT_UD && !fabric_is_from(&qp->core.path, from))
		drop_packet(DROP_WRONG_SENDER, from);
	else if (!qp_receive(&qp->core, packet, from))
		drop_packet(DROP_UNEXPECTED, from);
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
	int err = numbers_add(&numbers, &qp->by_number);

	if (err)
		return err;
	fabric_on_packets(deliver);
	engine_on_fork(&fork_hook);
	qp->core.domain.qpn = qp->by_number.key;
	list_append(&all, &qp->in_all);
	return 0;
}
