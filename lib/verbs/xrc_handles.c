/* Further handles on an XRC target: in its owner's process, and as stand-ins in others. */
#include <stdlib.h>

#include "base/clock.h"
#include "carrier/shm/slots.h"
#include "verbs/calls.h"
#include "verbs/xrc.h"

/* An owner that takes longer is stopped. */
#define ANSWER_LIMIT_NS (10 * NS_PER_S)

/* The owner's side */

/* The owner's record of a stand-in. Each keeps the target alive, as a handle of its own does. */
struct holder {
	struct list in_target;
	uint16_t slot;
	uint32_t handle;
};

static int add_holder(struct soft_qp *target, uint16_t slot, uint32_t handle)
{
	struct holder *holder = malloc(sizeof(*holder));

	if (!holder)
		return -ENOMEM;
	*holder = (struct holder){ .slot = slot, .handle = handle };
	shard_lock(XRC_SHARD);
	list_append(&target->holders, &holder->in_target);
	shard_unlock(XRC_SHARD);
	target->references++;
	return 0;
}

/* For @handle NULL, all of that process's. This may free the target. */
static void remove_holders(struct soft_qp *target, uint16_t slot, const uint32_t *handle)
{
	target->references++;
	shard_lock(XRC_SHARD);
	list_for_each_entry(struct holder, holder, &target->holders, in_target) {
		if (holder->slot != slot || (handle && holder->handle != *handle))
			continue;
		list_remove(&holder->in_target);
		free(holder);
		target->references--;
	}
	qp_stop_if_unheld(target);
	shard_unlock(XRC_SHARD);
	qp_put(target);
}

void xrc_forget_stand_ins(struct soft_qp *target)
{
	for (struct list *node; (node = list_pop(&target->holders));)
		free(container_of(node, struct holder, in_target));
}

void xrc_raise(const struct soft_qp *target, enum ibv_event_type type)
{
	list_for_each_entry(struct holder, holder, &target->holders, in_target)
		xrc_send(holder->slot, &(struct xrc_message){ XRC_EVENT, .value = type,
							      .handle = holder->handle });
}

static int carry_out(struct soft_qp *target, uint16_t slot, const struct xrc_message *message)
{
	if (message->kind == XRC_OPEN)
		return add_holder(target, slot, message->handle);
	if (message->kind == XRC_MODIFY)
		return qp_change(&target->first.ibv, &message->attr, message->value);
	return 0;
}

void xrc_serve_stand_in(uint16_t slot, struct xrc_message *message)
{
	struct soft_qp *target = qp_table_find(message->qpn);

	if (target && (!target->xrc_domain || target->is_deputy ||
		       !xrc_is_same_file(target->xrc_domain->file, message->file)))
		target = NULL;
	if (message->kind == XRC_CLOSE) {
		if (target)
			remove_holders(target, slot, &message->handle);
		return;
	}
	message->value = target ? carry_out(target, slot, message)
				: refuse(EINVAL, "the XRC domain has no QP %#x", message->qpn);
	if (message->value && message->value != -ERESTART)
		explain("another process's call on QP %#x fails", message->qpn);
	message->kind = XRC_ANSWER;
	shard_lock(XRC_SHARD);
	if (target)
		message->attr = qp_query(&target->core);
	xrc_send(slot, message);
	shard_unlock(XRC_SHARD);
}

/* A stand-in's side. A stand-in is in no table of QPs, so its in_shard is free for our list. */

static struct list stand_ins = LIST_INIT(stand_ins);

struct question {
	struct list node;
	struct soft_qp *stand_in;
	struct xrc_message message, answer;
	uint64_t limit_ns;
};

static struct list questions = LIST_INIT(questions);

static struct xrc_message message_from(const struct soft_qp *stand_in, enum xrc_message_kind kind)
{
	return (struct xrc_message){ kind, stand_in->first.ibv.qp_num,
				     .file = stand_in->xrc_domain->file,
				     .handle = stand_in->first.ibv.handle };
}

static int send_question(struct question *question)
{
	static uint32_t last_serial;
	struct soft_qp *stand_in = question->stand_in;
	int slot = stand_in->owner_slot;

	shard_lock(XRC_SHARD);
	if (question->message.kind == XRC_OPEN)
		slot = xrc_find_process(question->message.qpn);
	if (slot > 0) {
		stand_in->owner_slot = slot;
		question->message.serial = ++last_serial;
		list_append(&questions, &question->node);
		xrc_send(slot, &question->message);
	}
	shard_unlock(XRC_SHARD);
	if (slot > 0 || slot == -EAGAIN)
		return -ERESTART;
	return refuse(EINVAL, "no process of this user has QP %#x", question->message.qpn);
}

/* An answer of -ERESTART has the question asked again. */
static int advance(struct question *question)
{
	int result = question->answer.kind == XRC_ANSWER ? question->answer.value : -ERESTART;

	question->answer.kind = XRC_QUERY;
	if (result == -ERESTART && clock_now_ns() > question->limit_ns)
		result = refuse(ETIMEDOUT, "the process that has QP %#x does not answer",
				question->message.qpn);
	else if (result == -ERESTART)
		return list_is_linked(&question->node) ? result : send_question(question);
	else if (result)
		result = because(MIN(result, -1), "the process that has QP %#x explains why",
				 question->message.qpn);
	list_remove(&question->node);
	return result;
}

static int ask(struct soft_qp *stand_in, struct xrc_message message, struct ibv_qp_attr *attr)
{
	struct question question = { .stand_in = stand_in,
				     .message = message,
				     .limit_ns = clock_now_ns() + ANSWER_LIMIT_NS };
	int err = LOCKED_WITH_RETRIES(advance(&question));

	if (!err) {
		*attr = question.answer.attr;
		stand_in->first.ibv.state = attr->qp_state;
	}
	return err;
}

int xrc_modify(struct soft_qp *stand_in, const struct ibv_qp_attr *attr, int mask)
{
	struct xrc_message message = message_from(stand_in, XRC_MODIFY);

	message.attr = *attr;
	message.value = mask;
	return ask(stand_in, message, &message.attr);
}

int xrc_query(struct soft_qp *stand_in, struct ibv_qp_attr *attr)
{
	int err = ask(stand_in, message_from(stand_in, XRC_QUERY), attr);

	if (err != -EINVAL)
		return err;
	/* Its owner has died. */
	*attr = (struct ibv_qp_attr){ .qp_state = IBV_QPS_ERR };
	return 0;
}

void xrc_close(struct soft_qp *stand_in)
{
	if (stand_in->owner_slot)
		xrc_send(stand_in->owner_slot,
			 (struct xrc_message[]){ message_from(stand_in, XRC_CLOSE) });
}

void xrc_hear_owner(uint16_t slot, struct xrc_message *message)
{
	list_for_each_entry(struct question, question, &questions, node) {
		if (message->kind == XRC_ANSWER && question->stand_in->owner_slot == slot &&
		    question->message.serial == message->serial) {
			question->answer = *message;
			list_remove(&question->node);
		}
	}
	list_for_each_entry(struct soft_qp, qp, &stand_ins, in_shard)
		if (message->kind == XRC_EVENT && qp->owner_slot == slot &&
		    qp->first.ibv.handle == message->handle && event_is_about_qp(message->value))
			qp->core.ops->raise(&qp->core, message->value);
}

void xrc_forget_handles(uint16_t slot)
{
	list_for_each_entry(struct soft_qp, qp, &XRC_SHARD->qps, in_shard)
		if (!list_is_empty(&qp->holders))
			remove_holders(qp, slot, NULL);
	list_for_each_entry(struct question, question, &questions, node)
		if (question->stand_in->owner_slot == slot)
			list_remove(&question->node);
	list_for_each_entry(struct soft_qp, qp, &stand_ins, in_shard) {
		if (qp->owner_slot != slot)
			continue;
		qp->owner_slot = 0;
		qp->core.ops->raise(&qp->core, IBV_EVENT_QP_FATAL);
	}
}

void xrc_reset(void)
{
	xrc_release_names();
	list_clear(&questions);
	list_for_each_entry(struct soft_qp, qp, &stand_ins, in_shard)
		qp->owner_slot = 0;
}

/* ibv_open_qp() */

static int add_handle(struct soft_qp *qp, struct qp_handle *handle, struct ibv_context *context,
		      const struct ibv_qp_open_attr *attr)
{
	int err = handle_add(&handle->handle, OBJECT_QP, &handle->ibv.handle);

	if (err)
		return err;
	handle->ibv.context = context;
	handle->ibv.qp_context =
		attr->comp_mask & IBV_QP_OPEN_ATTR_CONTEXT ? attr->qp_context : NULL;
	handle->xrcd = soft_xrcd(attr->xrcd);
	shard_lock(XRC_SHARD);
	qp_add_handle(qp, handle);
	shard_unlock(XRC_SHARD);
	return 0;
}

static int open_own(struct ibv_context *context, const struct ibv_qp_open_attr *attr,
		    struct qp_handle **handle)
{
	struct soft_qp *qp = qp_table_find(attr->qp_num);
	int err;

	if (!qp || qp->is_deputy || qp->xrc_domain != soft_xrcd(attr->xrcd)->domain)
		return refuse(EINVAL, "the XRC domain has no QP %#x", attr->qp_num);
	*handle = calloc(1, sizeof(**handle));
	err = *handle ? add_handle(qp, *handle, context, attr) : -ENOMEM;
	if (err)
		free(*handle);
	return err;
}

static int make_stand_in(struct ibv_context *context, const struct ibv_qp_open_attr *attr,
			 struct qp_handle **handle)
{
	struct soft_qp *qp = qp_create_hidden(soft_xrcd(attr->xrcd)->domain);
	int err;

	if (!qp)
		return -ENOMEM;
	qp->is_stand_in = true;
	qp->core.domain.qpn = attr->qp_num;
	*handle = &qp->first;
	err = add_handle(qp, *handle, context, attr);
	if (!err)
		list_append(&stand_ins, &qp->in_shard);
	qp_put(qp);
	return err;
}

static int open_foreign(struct ibv_context *context, const struct ibv_qp_open_attr *attr,
			struct qp_handle **handle)
{
	int err = LOCKED(make_stand_in(context, attr, handle));

	if (err)
		return err;
	err = ask((*handle)->qp, message_from((*handle)->qp, XRC_OPEN), &(struct ibv_qp_attr){ 0 });
	if (err)
		qp_destroy_handle(*handle);
	return err;
}

static int check_open(const struct ibv_context *context, const struct ibv_qp_open_attr *attr)
{
	enum { NEEDED = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE };

	if ((attr->comp_mask & ~IBV_QP_OPEN_ATTR_CONTEXT) != NEEDED)
		return refuse(EINVAL, "comp_mask is %#x, and must cover qp_num, xrcd and qp_type",
			      attr->comp_mask);
	if (attr->qp_type != IBV_QPT_XRC_RECV)
		return refuse(EINVAL, "qp_type is %u, and only an XRC_RECV QP can be opened",
			      attr->qp_type);
	return check_part(context, attr, xrcd);
}

struct ibv_qp *soft_open_qp(struct ibv_context *context, struct ibv_qp_open_attr *attr)
{
	WATCH_CALL(ibv_open_qp, verbs_null);
	int err = refuse_null(attr) ?: check_open(context, attr);
	struct qp_handle *handle = NULL;

	if (!err)
		err = number_is_foreign(attr->qp_num) ? open_foreign(context, attr, &handle)
						      : LOCKED(open_own(context, attr, &handle));
	return err ? verbs_null(err) : &handle->ibv;
}
