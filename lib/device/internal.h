/* What the device's parts offer one another. Unless noted, the caller holds the engine lock. */
#pragma once

#include "device/objects.h"

/* port.c */
enum ibv_mtu port_active_mtu(void);

/* memory.c */
struct domain pd_domain(const struct ibv_pd *pd);
void pd_add_users(struct ibv_pd *pd, int count);

/* async.c */
void async_raise(struct ibv_context *context, struct ibv_async_event event,
		 struct event_tally *tally);
/* Discard the queued events about one object, or all if @tally is NULL. */
void async_discard(struct ibv_context *context, const struct event_tally *tally);
/* Block, without the lock, until the program has acknowledged those it was given. */
void async_await_acks(const char *call, const struct event_tally *tally);

/* cq.c */
void cq_add(struct ibv_cq *cq, const struct ibv_wc *wc, bool solicited);

/* ah.c: the path that an address vector names, with SLOT_NOWHERE if it is by a link. */
int ah_resolve(const struct ibv_ah_attr *attr, struct path *path);

/* qp_table.c */
int qp_table_add(struct soft_qp *qp);
void qp_table_remove(struct soft_qp *qp);
/* Stop the QPs of a context that is closing. */
void qp_table_stop(const struct ibv_context *context);

/* The calls that verbs.h makes through the context. They take the lock themselves. */
int soft_query_port(struct ibv_context *context, uint8_t port_num, struct ibv_port_attr *attr,
		    size_t size);
int soft_poll_cq(struct ibv_cq *cq, int count, struct ibv_wc *wc);
int soft_req_notify_cq(struct ibv_cq *cq, int solicited_only);
int soft_post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr);
int soft_post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr);
int soft_post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr);
struct ibv_qp *soft_create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr);
