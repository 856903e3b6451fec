/* A QP's states and attributes: what ibv_modify_qp may change, and when. */
#include <stdlib.h>

#include "base/names.h"
#include "transport/migration.h"
#include "transport/requester.h"
#include "transport/work.h"

struct transition {
	enum ibv_qp_type type;
	enum ibv_qp_state from, to;
	int required, optional;
};

enum {
	UC_INIT = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
	UC_RTR = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN,
	UC_RTR_OPT = IBV_QP_PKEY_INDEX | IBV_QP_ACCESS_FLAGS | IBV_QP_ALT_PATH,
	UC_LIVE = IBV_QP_CUR_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE,
	UC_DRAINED = (UC_LIVE & ~IBV_QP_CUR_STATE) | IBV_QP_AV | IBV_QP_PKEY_INDEX,

	RESPONDING = IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
	REQUESTING = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC,
	RC_LIVE = UC_LIVE | IBV_QP_MIN_RNR_TIMER,
	RC_DRAINED = UC_DRAINED | IBV_QP_PORT,

	UD_INIT = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY,
	UD_RTR_OPT = IBV_QP_PKEY_INDEX | IBV_QP_QKEY,
	UD_LIVE = IBV_QP_CUR_STATE | IBV_QP_QKEY,
};

/* clang-format off */
#define ROW(type, from, to, required, optional) \
	{ IBV_QPT_##type, IBV_QPS_##from, IBV_QPS_##to, required, optional }

/* The transitions of one QP type, from the attributes that each step requires or allows. */
#define ROWS(type, init, rtr, rtr_opt, rts, live, drained) \
	ROW(type, RESET, INIT, init,                  0), \
	ROW(type, INIT,  INIT, 0,                     init), \
	ROW(type, INIT,  RTR,  rtr,                   rtr_opt), \
	ROW(type, RTR,   RTS,  IBV_QP_SQ_PSN | (rts), live), \
	ROW(type, RTS,   RTS,  0,                     live), \
	ROW(type, RTS,   SQD,  0,                     IBV_QP_EN_SQD_ASYNC_NOTIFY), \
	ROW(type, SQD,   SQD,  0,                     drained), \
	ROW(type, SQD,   RTS,  0,                     live)

/* In addition, every state can go to RESET, and all but RESET to ERR, with no attributes. */
static const struct transition transitions[] = {
	ROW(UD, SQE, RTS, 0, IBV_QP_CUR_STATE | IBV_QP_QKEY),
	ROW(UC, SQE, RTS, 0, IBV_QP_CUR_STATE | IBV_QP_ACCESS_FLAGS),
	ROWS(UD,       UD_INIT, 0,                   UD_RTR_OPT, 0,              UD_LIVE, UD_RTR_OPT),
	ROWS(UC,       UC_INIT, UC_RTR,              UC_RTR_OPT, 0,              UC_LIVE, UC_DRAINED),
	ROWS(RC,       UC_INIT, UC_RTR | RESPONDING, UC_RTR_OPT, REQUESTING,     RC_LIVE,
	     RC_DRAINED | REQUESTING | RESPONDING),
	ROWS(XRC_SEND, UC_INIT, UC_RTR,              UC_RTR_OPT, REQUESTING,     UC_LIVE,
	     RC_DRAINED | REQUESTING),
	ROWS(XRC_RECV, UC_INIT, UC_RTR | RESPONDING, UC_RTR_OPT, IBV_QP_TIMEOUT, RC_LIVE,
	     RC_DRAINED | IBV_QP_TIMEOUT | RESPONDING),
};
/* clang-format on */

/* A member of struct ibv_qp_attr, the mask bit that covers it, and its range if it has one. */
struct attribute {
	int bit;
	const char *bit_name, *name;
	size_t offset, size;
	uint32_t min, max;
};

#define RANGED(bit, member, min, max)                                                              \
	{                                                                                          \
		IBV_QP_##bit, "IBV_QP_" #bit, #member, offsetof(struct ibv_qp_attr, member),       \
			sizeof(((struct ibv_qp_attr *)0)->member), min, max                        \
	}
#define ANY(bit, member) RANGED(bit, member, 0, UINT32_MAX)

static const struct attribute attributes[] = {
	ANY(ACCESS_FLAGS, qp_access_flags),
	ANY(PKEY_INDEX, pkey_index),
	RANGED(PORT, port_num, 1, 1),
	ANY(QKEY, qkey),
	ANY(EN_SQD_ASYNC_NOTIFY, en_sqd_async_notify),
	ANY(AV, ah_attr),
	RANGED(PATH_MTU, path_mtu, IBV_MTU_256, IBV_MTU_4096),
	RANGED(TIMEOUT, timeout, 0, 31),
	RANGED(RETRY_CNT, retry_cnt, 0, 7),
	RANGED(RNR_RETRY, rnr_retry, 0, 7),
	ANY(RQ_PSN, rq_psn),
	ANY(SQ_PSN, sq_psn),
	RANGED(MAX_QP_RD_ATOMIC, max_rd_atomic, 0, MAX_FETCHES),
	RANGED(MAX_DEST_RD_ATOMIC, max_dest_rd_atomic, 0, MAX_FETCHES),
	RANGED(MIN_RNR_TIMER, min_rnr_timer, 0, 31),
	RANGED(DEST_QPN, dest_qp_num, 0, QPN_MASK),
	ANY(ALT_PATH, alt_ah_attr),
	ANY(ALT_PATH, alt_pkey_index),
	RANGED(ALT_PATH, alt_port_num, 1, 1),
	RANGED(ALT_PATH, alt_timeout, 0, 31),
	RANGED(PATH_MIG_STATE, path_mig_state, IBV_MIG_MIGRATED, IBV_MIG_ARMED),
};

static int check_range(const struct attribute *attribute, const struct ibv_qp_attr *attr)
{
	const void *member = (const char *)attr + attribute->offset;
	uint32_t value;

	if (attribute->size == sizeof(uint8_t))
		value = *(const uint8_t *)member;
	else if (attribute->size == sizeof(uint16_t))
		value = *(const uint16_t *)member;
	else
		memcpy(&value, member, sizeof(value));
	if (value < attribute->min || value > attribute->max)
		return refuse(EINVAL, "%s is %u, and must be from %u to %u", attribute->name, value,
			      attribute->min, attribute->max);
	return 0;
}

/* Attributes that mean nothing to this half of XRC. Linux accepts them, and so do we. */
static int ignored_attributes(const struct qp *qp)
{
	if (qp->type == IBV_QPT_XRC_RECV)
		return REQUESTING & ~IBV_QP_TIMEOUT;
	return qp->type == IBV_QPT_XRC_SEND ? RESPONDING : 0;
}

/* Names one of the bits of @mask. */
static const char *mask_name(int mask)
{
	for (size_t i = 0; i < ARRAY_SIZE(attributes); i++)
		if (mask & attributes[i].bit)
			return attributes[i].bit_name;
	if (mask & IBV_QP_CUR_STATE)
		return "IBV_QP_CUR_STATE";
	return mask & IBV_QP_CAP ? "IBV_QP_CAP" : "a bit that the device does not know";
}

static const struct transition *find_transition(const struct qp *qp, enum ibv_qp_state to)
{
	static const struct transition without_attributes;

	if (to == IBV_QPS_RESET || (to == IBV_QPS_ERR && qp->attr.qp_state != IBV_QPS_RESET))
		return &without_attributes;
	for (size_t i = 0; i < ARRAY_SIZE(transitions); i++) {
		const struct transition *row = &transitions[i];

		if (row->type == qp->type && row->from == qp->attr.qp_state && row->to == to)
			return row;
	}
	return NULL;
}

static int check_transition(const struct qp *qp, enum ibv_qp_state to, int mask)
{
	const struct transition *row = find_transition(qp, to);
	const char *from = qp_state_name(qp->attr.qp_state);
	int missing, extra;

	if (!row)
		return refuse(EINVAL, "QP %#x cannot go from %s to %s", qp->domain.qpn, from,
			      qp_state_name(to));
	missing = row->required & ~mask;
	extra = mask & ~(row->required | row->optional);
	if (missing)
		return refuse(
			EINVAL,
			"attr_mask lacks %s, which type %s needs from %s to %s (missing bits: %#x)",
			mask_name(missing), qp_type_name(qp->type), from, qp_state_name(to),
			missing);
	if (extra)
		return refuse(EINVAL,
			      "attr_mask has %s, which type %s does not take from %s to %s (extra "
			      "bits: %#x)",
			      mask_name(extra), qp_type_name(qp->type), from, qp_state_name(to),
			      extra);
	return 0;
}

int qp_check_modify(const struct qp *qp, const struct ibv_qp_attr *attr, int mask)
{
	enum ibv_qp_state from = qp->attr.qp_state;
	enum ibv_qp_state to = mask & IBV_QP_STATE ? attr->qp_state : from;
	int err = check_transition(qp, to, mask & ~(IBV_QP_STATE | ignored_attributes(qp)));

	if (err)
		return err;
	if (mask & IBV_QP_CUR_STATE && attr->cur_qp_state != from)
		return refuse(EINVAL, "cur_qp_state is %s, and the QP is in %s",
			      qp_state_name(attr->cur_qp_state), qp_state_name(from));
	if (mask & IBV_QP_PATH_MIG_STATE && attr->path_mig_state != IBV_MIG_MIGRATED &&
	    !(mask & IBV_QP_ALT_PATH) && !qp->attr.alt_port_num)
		return refuse(EINVAL, "path_mig_state arms the QP, which has no alternate path");
	if (mask & IBV_QP_AV && qp->attr.sq_draining)
		return refuse(EBUSY, "the path cannot change until the send queue has drained");
	for (size_t i = 0; !err && i < ARRAY_SIZE(attributes); i++)
		if (mask & attributes[i].bit)
			err = check_range(&attributes[i], attr);
	return err;
}

/* Outstanding work requests are discarded without completions. */
static void reset(struct qp *qp)
{
	work_stop_sending(qp);
	qp->requester = (struct requester){ .cursor = qp->sq.tail };
	free(qp->responder.rd_atomics);
	qp->responder = (struct responder){ .recv = qp->responder.recv };
	qp->attr = (struct ibv_qp_attr){ .cap = qp->attr.cap };
	qp->sq.head = qp->sq.tail;
	qp->own_rq.queue.head = qp->own_rq.queue.tail;
}

void qp_modify(struct qp *qp, const struct ibv_qp_attr *attr, int mask)
{
	enum ibv_qp_state old = qp->attr.qp_state;

	if (old == IBV_QPS_RTS)
		qp->attr.en_sqd_async_notify = false;
	for (size_t i = 0; i < ARRAY_SIZE(attributes); i++)
		if (mask & ~IBV_QP_PATH_MIG_STATE & attributes[i].bit)
			memcpy((char *)&qp->attr + attributes[i].offset,
			       (const char *)attr + attributes[i].offset, attributes[i].size);
	/* Programs pass 32 random bits, and Linux keeps 24. */
	qp->attr.rq_psn &= PSN_MASK;
	qp->attr.sq_psn &= PSN_MASK;

	if (old == IBV_QPS_SQD && mask & IBV_QP_AV)
		requester_start(qp, qp->requester.highest_psn);
	if (mask & IBV_QP_PATH_MIG_STATE)
		migration_set_state(qp, attr->path_mig_state);
	if (!(mask & IBV_QP_STATE) || attr->qp_state == old)
		return;
	if (attr->qp_state == IBV_QPS_ERR) {
		work_fail(qp, IBV_WC_SUCCESS);
		return;
	}
	if (attr->qp_state == IBV_QPS_RESET)
		reset(qp);
	else if (attr->qp_state == IBV_QPS_RTR)
		qp->responder.expected_psn = qp->attr.rq_psn;
	else if (old == IBV_QPS_RTR)
		requester_start(qp, qp->attr.sq_psn);
	else if (old == IBV_QPS_SQE)
		requester_start(qp, qp->requester.posted_psn);
	else if (old != IBV_QPS_RESET)
		qp->ops->wake(qp);
	qp->attr.qp_state = attr->qp_state;
	qp->attr.sq_draining = attr->qp_state == IBV_QPS_SQD;
	qp->ops->trace(qp, old, IBV_WC_SUCCESS);
}

struct ibv_qp_attr qp_query(const struct qp *qp)
{
	struct ibv_qp_attr attr = qp->attr;

	attr.rq_psn = qp->responder.expected_psn;
	attr.sq_psn =
		(qp->type == IBV_QPT_UD ? qp->requester.posted_psn : qp->requester.highest_psn) &
		PSN_MASK;
	return attr;
}
