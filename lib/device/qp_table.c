/* QP numbers: handing them out from our slots, and delivering packets by them. */
#include "base/random.h"
#include "device/internal.h"
#include "fabric/drops.h"
#include "fabric/peers.h"

enum { QPS_PER_SLOT = 1 << QPN_INDEX_BITS };

static struct table by_number;
static struct list all = LIST_INIT(all);

/* Goes round all of our slots, so that a number comes back as late as it can. */
static uint32_t cursor;

static void deliver(const struct packet *packet, const struct path *from)
{
	struct table_node *node = table_find(&by_number, packet->dest_qpn);
	struct qp *qp = node ? &container_of(node, struct soft_qp, by_number)->core : NULL;

	if (!qp)
		drop_packet(DROP_NO_RECEIVER, from);
	else if (qp->type == IBV_QPT_RC && !fabric_is_from(&qp->path, from))
		drop_packet(DROP_WRONG_SENDER, from);
	else if (!qp_receive(qp, packet, from))
		drop_packet(DROP_UNEXPECTED, from);
}

void qp_table_remove(struct soft_qp *qp)
{
	table_remove(&by_number, &qp->by_number);
	list_remove(&qp->in_all);
	task_cancel(&qp->transmit);
	task_cancel(&qp->sender.resume);
}

void qp_table_stop(const struct ibv_context *context)
{
	list_for_each(node, &all) {
		struct soft_qp *qp = container_of(node, struct soft_qp, in_all);

		if (context && qp->ibv.context != context)
			continue;
		qp_modify(&qp->core, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_RESET },
			  IBV_QP_STATE);
		qp_table_remove(qp);
	}
}

/* The numbers, and the work that is under way, stay with the parent. */
static void stop_in_child(struct task *hook)
{
	qp_table_stop(NULL);
}

static uint32_t unused_number(void)
{
	uint32_t qpn;

	if (!by_number.count && !cursor)
		cursor = random_u32();
	do {
		cursor = (cursor + 1) % (peers_slot_count() * QPS_PER_SLOT);
		qpn = peers_slot(cursor / QPS_PER_SLOT) * QPS_PER_SLOT + cursor % QPS_PER_SLOT;
	} while (table_find(&by_number, qpn));
	return qpn;
}

int qp_table_add(struct soft_qp *qp)
{
	static struct task fork_hook = { .run = stop_in_child };
	int err = by_number.count < MAX_OBJECTS ? fabric_start() : -ENOMEM;

	/* Some numbers are kept free, so that the search for one stays short. */
	if (!err &&
	    by_number.count >= (size_t)peers_slot_count() * (QPS_PER_SLOT - QPS_PER_SLOT / 8))
		err = peers_claim_slot();
	if (err)
		return err;
	fabric_on_packets(deliver);
	engine_on_fork(&fork_hook);
	qp->ibv.qp_num = qp->core.qpn = unused_number();
	table_insert(&by_number, &qp->by_number, qp->core.qpn);
	list_append(&all, &qp->in_all);
	return 0;
}
