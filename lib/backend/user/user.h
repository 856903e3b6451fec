/*
 * The user-space backend: ids on our own CM, over the fabric. The backend_* calls take the engine
 * lock, and all that is declared here is called under it.
 */
#pragma once

#include <rdma/urcm.h>

#include "api/backend.h"
#include "backend/user/listener_cache.h"
#include "backend/user/ports.h"
#include "cm/cm.h"
#include "runtime/engine.h"
#include "runtime/event_queue.h"
#include "wire/address.h"

enum id_state {
	ID_NEW,
	ID_BOUND,
	ID_LISTENING,
	ID_RESOLVING,
	ID_ADDR_RESOLVED,
	ID_ROUTE_RESOLVED,
	ID_CONNECTING, /* from the request on, however that ends; the CM knows more */
	ID_DISCONNECTED,
	ID_CLOSED,
};

struct backend_channel {
	struct event_queue *events; /* NULL once closed */
	unsigned id_count;
};

struct backend_id {
	struct list in_all;
	void *owner;
	unsigned serial; /* names it in logs */
	enum id_state state;
	enum rdma_port_space space;
	enum ibv_qp_type qp_type;

	struct backend_channel *channel; /* NULL in a child whose request is still queued */
	struct list events;		 /* that are queued; a request is its listener's */
	unsigned queued_events, fetched;
	bool is_muted; /* a child that has not been accepted */

	union address local, remote;
	struct port port;
	bool has_device, has_record;
	struct path path;
	enum ibv_mtu mtu;
	struct ibv_sa_path_rec record;
	struct timer timer; /* for the next step of resolving or connecting */
	uint64_t resolving_since_ns, resolving_limit_ns;

	/* Options. */
	uint8_t tos, ack_timeout;
	bool has_ack_timeout, has_family_only, has_starting_psn;
	uint32_t options[URCM_OPTION_KEEPALIVE_MS + 1];

	unsigned backlog, queued_requests;
	unsigned early_tries;
	struct listener_query query;
	struct cm_conn conn; /* open while conn.cm is set */
};

static inline bool id_is_datagram(const struct backend_id *id)
{
	return id->qp_type == IBV_QPT_UD;
}

/* ids.c */
extern struct list all_ids;
struct backend_id *id_alloc(enum rdma_port_space space, enum ibv_qp_type qp_type,
			    const struct backend_id *listener);
void id_set_state(struct backend_id *id, enum id_state state);
void id_set_channel(struct backend_id *id, struct backend_channel *channel);
/* Close it if need be, and free it. */
void id_dispose(struct backend_id *id);

/* events.c */
/* Queue a copy of @event, for @id or for its child. -ENOMEM, with a warning, is the last resort. */
int events_post(struct backend_id *id, const struct backend_event *event);
int events_post_plain(struct backend_id *id, enum rdma_cm_event_type type, int status);
/* Drop all that are queued, and refuse the requests among them. */
void events_discard(struct backend_id *id);
/* Drop that of one join. False if it is not queued. */
bool events_discard_group(struct backend_id *id, const void *group_owner);

/* bind.c */
int bind_to(struct backend_id *id, const union address *address, bool only_to_connect);

/* route.c */
void route_adopt(struct backend_id *id, const struct ibv_sa_path_rec *record);
/* The same for an id whose address is resolved, with the event. */
int route_set(struct backend_id *id, const struct ibv_sa_path_rec *record);
struct ibv_ah_attr route_ah_attr(const struct backend_id *id);

/* options.c */
/* Give a new id the options of @listener, or if that is NULL, of the environment. */
void options_init(struct backend_id *id, const struct backend_id *listener);
/* Pass on those that are the CM's to the open connection. */
void options_apply(struct backend_id *id);

/* handshake.c */
/* What a REQ and a REP both say of the sender's QP. A SIDR message takes what it has room for. */
struct mad handshake_offer(const struct backend_id *id, enum mad_attribute attribute,
			   const struct rdma_conn_param *param, const struct ibv_ece *ece);
int handshake_set_data(struct mad *mad, size_t offset, const void *data, size_t length);

/* connect.c: true if a REJ or SIDR_REP is not the last word, and the request will be made again. */
bool connect_tries_again(struct backend_id *id, const struct mad *refusal);

/* sorting.c */
void dispatch_mad(const uint8_t mad[MAD_SIZE], const struct path *from);

/* manager.c */
void manager_receive(const uint8_t mad[MAD_SIZE], const struct path *from);
/* The process's CM, started if need be. */
int manager_get(struct cm **cm);

/* admit.c and reports.c: the CM's callbacks. */
enum cm_admission admit_request(struct cm *cm, const struct mad *request, const struct path *from,
				struct cm_conn **conn);
void reports_deliver(struct cm_conn *conn, enum cm_event event, const struct mad *cause);
/* Fill in the parameters of the event for a REQ, REP or SIDR message, less @skip private bytes. */
void reports_describe(const struct mad *mad, size_t skip, struct backend_event *event);
