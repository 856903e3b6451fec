/*
 * The software device's side of each verbs object. The control lock guards their lifetime, and
 * their shard's lock guards what the data path uses.
 */
#pragma once

#include <infiniband/verbs.h>

#include "base/mutex.h"
#include "carrier/shm/board.h"
#include "host/adapter.h"
#include "host/address_vector.h"
#include "runtime/event_queue.h"
#include "runtime/process.h"
#include "strict/lifetime.h"
#include "strict/watch.h"
#include "transport/qp.h"
#include "verbs/device.h"
#include "verbs/handles.h"

enum { DEVICE_PORT = 1 };

struct soft_context {
	struct list in_all;
	struct event_queue *async_events;
	struct verbs_context verbs; /* ends with the struct ibv_context that programs see */
};

struct soft_pd {
	struct ibv_pd ibv;
	struct ibv_pd *protection; /* itself, or the PD that a parent domain is within */
	struct ibv_td *td;
	struct handle handle;
	unsigned users[OBJECT_KIND_COUNT];
};

struct soft_channel {
	struct ibv_comp_channel ibv;
	struct event_queue *events;

	/* Guarded by the queue's lock. */
	struct table cqs; /* by the key of their tokens */
	uint32_t last_key;
	bool has_had_event;
	unsigned doubtful_shards; /* a bit for each shard whose peers may send a late token */
};

enum cq_arming { CQ_UNARMED, CQ_ARMED_SOLICITED, CQ_ARMED };

/* The timestamps exist only in an extended CQ that was created with them. */
struct cq_entry {
	struct ibv_wc wc;
	uint64_t device_ns, wall_ns;
};

struct soft_cq {
	union {
		struct ibv_cq ibv;
		struct ibv_cq_ex ex;
	};
	struct shard *shard;
	struct ibv_pd *parent_domain; /* or NULL */
	struct mutex batch;	      /* held from the start of an extended poll to its end */
	struct cq_entry current;      /* the one that such a poll has reached */

	/* Guarded as verbs/cq_lock.h says. */
	atomic_uint other_shards; /* a bit for each, other than its own, whose QPs complete here */
	struct work_queue entries;
	enum cq_arming arming;
	unsigned empty_polls;
	bool has_overflowed, ignores_overflow;
	struct lock lock;

	/* Guarded by its own shard's lock. */
	struct board_entry on_board;
	struct timer token_wait;
	struct task flush_channel;

	/* Guarded by its channel's lock, which this points to. */
	struct lock *events_lock;
	struct list in_channel;
	unsigned queued_events;
	uint32_t fetched_events;
	struct table_node by_key;
	bool is_leaving;
	bool has_unacked; /* once it is leaving; guarded by the lock of base/acks.h */

	struct strict_cq strict;
	unsigned users;
	struct list in_all;
	struct event_acks async;
	struct handle handle;
};

/* Every CQ of the process. */
extern struct list all_cqs;

/* An XRC target can use any SRQ of its domain, so all XRC targets and SRQs are in one shard. */
#define XRC_SHARD (&shards[0])

struct xrc_domain;

struct soft_xrcd {
	struct ibv_xrcd ibv;
	struct xrc_domain *domain; /* the same for all that were opened by one file */
	unsigned users;
};

struct soft_srq {
	struct ibv_srq ibv;
	struct shard *shard; /* which its QPs take too */
	struct recv_queue rq;
	struct strict_receives strict;
	unsigned users;
	struct event_acks async;
	struct handle handle;

	/* XRC */
	struct soft_xrcd *xrcd;
	struct ibv_cq *cq;
	struct table_node by_number;
};

struct soft_ah {
	struct ibv_ah ibv;
	struct soft_device *device;
	unsigned gid_index;
	struct path path;
	struct handle handle;
};

/*
 * The program's handle on a QP. ibv_open_qp() adds handles to an XRC target, which lives until the
 * last is destroyed.
 */
struct qp_handle {
	union {
		struct ibv_qp ibv;
		struct ibv_qp_ex ex;
		struct qp_ex newer_ex;
	};
	struct soft_qp *qp;
	struct list in_qp;
	struct soft_xrcd *xrcd;
	struct event_acks async;
	struct handle handle;
};

struct soft_qp {
	struct qp_handle first;
	struct soft_device *device;
	struct list in_shard, handles;
	_Atomic unsigned references; /* handles whose destruction has not returned */
	struct qp core;
	struct task transmit;
	uint32_t next_signalled; /* no entry of the send queue before this one is signalled */

	/* An XRC target's. See verbs/xrc.h. */
	struct xrc_domain *xrc_domain;
	struct list holders; /* the stand-ins that other processes have for it */
	struct xrc_relay *relay;
	bool is_stand_in, is_deputy;
	uint16_t owner_slot; /* of the target that either of those is for; 0 once that has died */

	struct builder *builder; /* if it was made for the ibv_wr_* calls */
	unsigned gid_index;	 /* that its address vector uses, or GID_INDEX_NONE */
	unsigned group_count;	 /* that it is attached to */
	bool blocks_own_multicast;
	bool has_lost_completion; /* to a full CQ, and has yet to enter the error state for that */
	uint64_t received_packets, received_bytes;
};

#define soft_device(device) container_of(device, struct soft_device, ibv)
#define soft_context(context_) container_of(context_, struct soft_context, verbs.context)
#define soft_pd(pd) container_of(pd, struct soft_pd, ibv)
#define soft_channel(channel) container_of(channel, struct soft_channel, ibv)
#define soft_cq(cq) container_of(cq, struct soft_cq, ibv)
#define soft_srq(srq) container_of(srq, struct soft_srq, ibv)
#define soft_ah(ah) container_of(ah, struct soft_ah, ibv)
#define soft_xrcd(xrcd) container_of(xrcd, struct soft_xrcd, ibv)
#define qp_handle(qp_) container_of(qp_, struct qp_handle, ibv)
#define soft_qp(qp_) (qp_handle(qp_)->qp)

/* Visit every QP of the process. The body may remove that one from its table. */
#define for_each_qp(qp)                                                                            \
	for_each_data_shard(qp_shard_)                                                             \
		list_for_each_entry(struct soft_qp, qp, &qp_shard_->qps, in_shard)

/* The PD whose keys serve for @pd, which may be NULL. */
static inline struct ibv_pd *pd_protection(struct ibv_pd *pd)
{
	return pd ? soft_pd(pd)->protection : NULL;
}

static inline struct shard *qp_shard(const struct soft_qp *qp)
{
	return qp->core.endpoint.shard;
}

/* False once it has been stopped: after a fork, or because its context is closed. */
static inline bool qp_is_live(const struct soft_qp *qp)
{
	return qp->core.endpoint.by_number.is_linked;
}

static inline int context_check(const struct ibv_context *context)
{
	return context ? lifetime_check(context) : refuse(EINVAL, "the context is NULL");
}

/* @context is a member of @object, so it is read only if that has not been destroyed. */
static inline int lifetimes_check(const void *object, struct ibv_context *const *context)
{
	return lifetime_check(object) ?: lifetime_check(*context);
}

/* Returns -EINVAL for NULL or a destroyed object, and -ENOENT if the object's handle is wrong. */
#define object_check(object, ours, kind)                                                           \
	((object) ? lifetimes_check(object, &(object)->context)                                    \
			    ?: handle_check(&ours(object)->handle, (object)->handle)               \
		  : refuse(EINVAL, "the " kind " is NULL"))

static inline int pd_check(struct ibv_pd *pd)
{
	return object_check(pd, soft_pd, "PD");
}

static inline int cq_check(struct ibv_cq *cq)
{
	return object_check(cq, soft_cq, "CQ");
}

static inline int srq_check(struct ibv_srq *srq)
{
	return object_check(srq, soft_srq, "SRQ");
}

static inline int qp_check(struct ibv_qp *qp)
{
	return object_check(qp, qp_handle, "QP");
}

/* Takes 0 or -errno. For an error, explains why @call fails, and sets errno. Returns errno or 0. */
static inline int verbs_result(const char *call, int err)
{
	if (err) {
		explain_call(call, err);
		errno = -err;
	}
	return -err;
}

static inline void *verbs_no_object(const char *call, int err)
{
	verbs_result(call, err);
	return NULL;
}

/* Verbs report failure in three ways. These are for the function that bears the call's name. */
#define verbs_errno(err) verbs_result(__func__, err)
#define verbs_minus_one(err) (verbs_result(__func__, err) ? -1 : 0)
#define verbs_null(err) verbs_no_object(__func__, err)
