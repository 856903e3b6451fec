/* The calls between the files of lib/verbs. Unless noted, the caller holds the control lock. */
#pragma once

#include "strict/call_watch.h"
#include "strict/refusal.h"
#include "verbs/objects.h"

/* Returns -EINVAL unless the member @part of @init is an object of @wanted, which is a context. */
#define check_part(wanted, init, part)                                                             \
	((init)->part && (init)->part->context == (wanted)                                         \
		 ? 0                                                                               \
		 : refuse(EINVAL, #part " %s",                                                     \
			  (init)->part ? "belongs to another context"                              \
				       : "is NULL, or not in comp_mask"))

#define refuse_bits(name, bits)                                                                    \
	refuse(EOPNOTSUPP, name " has bits that the device does not support: %#jx",                \
	       (uintmax_t)(bits))

/* The result of a call that posts a list, and has stopped at @wr. @bad_wr may be NULL. */
static inline int post_result(const char *call, int err, void *bad_wr, void *wr)
{
	if (err && bad_wr)
		memcpy(bad_wr, &wr, sizeof(wr));
	return verbs_result(call, err);
}

/* attributes.c: refuse_above() for one of the adapter's limits. */
int check_limit(const char *name, uint64_t value, enum limit limit);

/* How many entries a queue gets that is asked to hold @wanted, which is within that limit. */
static inline uint32_t queue_depth_for(uint32_t wanted, enum limit limit)
{
	return strict_has(STRICT_QUEUE_SIZE)
		       ? wanted
		       : MIN(power_of_two_from(wanted), adapter.limits[limit]);
}

/* port.c */
struct nic *port_nic(struct soft_device *device);
/* Each returns 0, or an error whose reason it has recorded. The first needs no lock. */
int port_check_number(unsigned port_num);
int port_check_present(const struct nic *nic);
/* Let other hosts reach @qp, if it is a UD QP that needs that. Only -ERESTART is an error. */
int port_expose_for_datagrams(const struct soft_qp *qp);
enum ibv_mtu port_active_mtu(struct soft_device *device);

/* pd.c */
void pd_add_users(struct ibv_pd *pd, enum object_kind kind, int count);

/* memory.c. The first takes the lock itself, and counts the region in *@users. */
struct ibv_mr *mr_in_device_memory(struct ibv_pd *pd, void *start, size_t length, unsigned access,
				   unsigned *users);
/* Regions and windows, by key. These change under every shard's lock, and are read under any. */
extern struct table regions;
extern unsigned window_count;
/* Give a region or a window its key. It then counts as a user of its PD. */
int regions_add(struct region *region);
/* Returns -EBUSY for a region that windows are bound to. */
int regions_remove(struct region *region);

/* async.c. Any shard's lock is enough for raising. */
void async_raise(struct ibv_context *context, struct ibv_async_event event,
		 struct event_acks *acks);
bool event_is_about_qp(enum ibv_event_type type);
/* Discard the queued events about one object, or all if @acks is NULL. */
void async_discard(struct ibv_context *context, const struct event_acks *acks);
/* Block, without the lock, until the program has acknowledged those it was given. */
void async_await_acks(const char *call, const struct event_acks *acks);

/* cq.c. These two hold the QP's shard's lock. False if the CQ is full, and the completion lost. */
bool cq_add(struct ibv_cq *cq, const struct ibv_wc *wc, bool solicited);

/* Remove a QP's entries from its CQs: all, or with @keeps_successes only the failed ones. */
void qp_purge_completions(const struct ibv_qp *qp, bool keeps_successes);

/* These two take the lock themselves. An entry is a struct cq_entry, or its first part. */
struct soft_cq *cq_create(struct ibv_context *context, const struct ibv_cq_init_attr_ex *attr,
			  size_t entry_size);
int cq_poll(struct soft_cq *cq, int count, void *entries, size_t entry_size);

/* cq_extended.c */
void cq_stamp(struct cq_entry *entry);

/* channel.c */
void channel_join(struct soft_cq *cq);
void channel_leave(struct soft_cq *cq);
/* Stop peers from waking the CQ's channel. The caller holds the lock of the CQ's shard. */
void channel_end_offer(struct soft_cq *cq);
/* The caller has called cq_lock_entries(). */
void channel_notify(struct soft_cq *cq);
/* Block, without the lock, until the program has acknowledged the CQ's events. */
void channel_await_acks(const char *call, const struct soft_cq *cq);

/* srq.c: the XRC queue with that number in the QP's XRC domain, or NULL. */
struct soft_srq *srq_find(const struct soft_qp *qp, uint32_t srqn);

/* qp_stage_send() and qp_post_staged(), by way of --strict. These hold the QP's shard's lock. */
static inline int sq_stage(struct soft_qp *qp, uint32_t staged, const struct ibv_send_wr *wr,
			   const struct path *to)
{
	if (qp->core.strict)
		return lifetime_check(&qp->first.ibv)
			       ?: strict_stage_send(&qp->core, staged, wr, to);
	return qp_stage_send(&qp->core, staged, wr, to);
}

static inline void sq_post(struct soft_qp *qp, uint32_t count)
{
	if (qp->core.strict)
		strict_post_staged(&qp->core, count);
	else
		qp_post_staged(&qp->core, count);
}

/* post.c: sq_stage(), for a request as the program wrote it. */
int post_stage(struct soft_qp *qp, uint32_t staged, const struct ibv_send_wr *wr);

/* builder.c, without the lock. The QP has its queues, and @operations are IBV_QP_EX_WITH_*. */
int builder_create(struct soft_qp *qp, uint64_t operations);
void builder_free(struct builder *builder);

/* multicast.c */
void multicast_detach_all(struct soft_qp *qp);

/* qp.c */
/* @handle->handle has been through handle_add(). */
void qp_add_handle(struct soft_qp *qp, struct qp_handle *handle);
/* An XRC target without a handle or a number, and with one reference. NULL without memory. */
struct soft_qp *qp_create_hidden(struct xrc_domain *domain);
/* End a QP that no process has a handle on any more. This holds its shard's lock too. */
void qp_stop_if_unheld(struct soft_qp *qp);
/* These two need no lock. The first drops a reference, and frees the QP with the last. */
void qp_put(struct soft_qp *qp);
int qp_destroy_handle(struct qp_handle *handle);

/* qp_traffic.c. The first fills in all that qp_init() needs. The others hold the shard's lock. */
void qp_attach(struct soft_qp *qp, struct shard *shard);
bool qp_shares_partition(const struct soft_qp *qp, const struct packet *packet);
bool qp_deliver(struct soft_qp *qp, const struct packet *packet, const struct path *from);

/* ah.c: as av_resolve(), and open the UDP port that the path needs. */
int ah_resolve(struct soft_device *device, const struct ibv_ah_attr *attr, struct path *path);

/* ah.c: under --strict, wait for the neighbour that @attr leads to. This takes the lock itself. */
int ah_await_neighbour(struct soft_device *device, const struct ibv_ah_attr *attr);

/* qp_state.c: ibv_modify_qp() for a QP of this process. It may return -ERESTART. */
int qp_change(struct ibv_qp *qp, const struct ibv_qp_attr *attr, int mask);
/* Let the QP use another entry of the GID table, or with GID_INDEX_NONE, none. */
void qp_use_gid(struct soft_qp *qp, unsigned index);

/* failover.c: load the QP's alternate path, without arming it. This holds its shard's lock too. */
int failover_set_path(struct soft_qp *qp, const struct path *path, uint64_t patience_ns);
/* Give that path the P_Key, LID and SL of the attributes. The same lock is held. */
void failover_follow_attributes(struct qp *core);

/* port_counters.c: keep the counts of a QP that is about to go. This holds its shard's lock too. */
void device_retire_traffic(const struct soft_qp *qp);

/* qp_table.c. The first two hold the QP's shard's lock as well. */
int qp_table_add(struct soft_qp *qp);
void qp_table_remove(struct soft_qp *qp);
struct soft_qp *qp_table_find(uint32_t qpn);

/* unsupported.c: fill in the calls that verbs.h would otherwise refuse without a word. */
void unsupported_add_calls(struct verbs_context *context);

/*
 * watched.c. qp_watch() does nothing unless --strict or --chaos is on, or --fault fails requests.
 * It needs no lock for a new QP.
 */
void context_watch_calls(struct ibv_context *context);
int cq_poll_watched(struct soft_cq *cq, int count, void *entries, size_t entry_size);
int qp_watch(struct soft_qp *qp);

/* Without a lock, as a call begins to post. A call from a new place ends the QP's rest. */
void qp_note_post(struct ibv_qp *qp, const struct call_scope *scope);

/* users.c: for EBUSY, some of the objects that use a CQ, SRQ or XRC domain, of @count in all. */
struct users_text {
	char text[128];
};
struct users_text users_of(const void *object, unsigned count);

/* The calls that verbs.h makes through the context. They take the lock themselves. */
int soft_query_port(struct ibv_context *context, uint8_t port_num, struct ibv_port_attr *attr,
		    size_t size);
int soft_poll_cq(struct ibv_cq *cq, int count, struct ibv_wc *wc);
int soft_req_notify_cq(struct ibv_cq *cq, int solicited_only);
int soft_post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr);
int soft_post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr);
int soft_post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr);
struct ibv_qp *soft_create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr);
struct ibv_qp *soft_open_qp(struct ibv_context *context, struct ibv_qp_open_attr *attr);
struct ibv_xrcd *soft_open_xrcd(struct ibv_context *context, struct ibv_xrcd_init_attr *attr);
int soft_close_xrcd(struct ibv_xrcd *xrcd);
struct ibv_srq *soft_create_srq_ex(struct ibv_context *context, struct ibv_srq_init_attr_ex *attr);
int soft_get_srq_num(struct ibv_srq *srq, uint32_t *srqn);
struct ibv_cq_ex *soft_create_cq_ex(struct ibv_context *context, struct ibv_cq_init_attr_ex *attr);
int soft_query_rt_values(struct ibv_context *context, struct ibv_values_ex *values);
int soft_query_device_ex(struct ibv_context *context, const struct ibv_query_device_ex_input *input,
			 struct ibv_device_attr_ex *attr, size_t size);
struct ibv_td *soft_alloc_td(struct ibv_context *context, struct ibv_td_init_attr *attr);
int soft_dealloc_td(struct ibv_td *td);
struct ibv_pd *soft_alloc_parent_domain(struct ibv_context *context,
					struct ibv_parent_domain_init_attr *attr);
struct ibv_mr *soft_alloc_null_mr(struct ibv_pd *pd);
struct ibv_dm *soft_alloc_dm(struct ibv_context *context, struct ibv_alloc_dm_attr *attr);
int soft_free_dm(struct ibv_dm *dm);
struct ibv_mr *soft_reg_dm_mr(struct ibv_pd *pd, struct ibv_dm *dm, uint64_t offset, size_t length,
			      unsigned access);
struct ibv_mw *soft_alloc_mw(struct ibv_pd *pd, enum ibv_mw_type type);
int soft_bind_mw(struct ibv_qp *qp, struct ibv_mw *mw, struct ibv_mw_bind *bind);
int soft_dealloc_mw(struct ibv_mw *mw);
int soft_advise_mr(struct ibv_pd *pd, enum ibv_advise_mr_advice advice, uint32_t flags,
		   struct ibv_sge *sges, uint32_t count);
