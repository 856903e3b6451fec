/*
 * The user-space backend: ids on our own CM, over the carriers. The backend_* calls take the
 * control lock, and all that is declared here is called under it unless it says otherwise.
 */
#pragma once

#include <rdma/urcm.h>

#include "api/backend.h"
#include "backend/user/devices.h"
#include "backend/user/listener_cache.h"
#include "backend/user/ports.h"
#include "base/reason.h"
#include "base/reserve.h"
#include "carrier/shm/shm.h"
#include "carrier/udp/port.h"
#include "cm/cm.h"
#include "host/address_vector.h"
#include "runtime/event_queue.h"
#include "runtime/process.h"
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
	ID_REMOVED, /* its device has gone, and it can only be destroyed */
	ID_CLOSED,
};

/*
 * The device that an id is bound to. The two counts are the NIC's when the id was bound or last
 * notified, so a difference means that an event is due.
 */
struct id_device {
	struct nic *nic;  /* NULL until the id has an address that is not a wildcard */
	unsigned ifindex; /* where that address is */
	unsigned removal_count, failover_count;
	struct device_port port;
};

struct id_failover {
	struct path named;	  /* by URCM_OPTION_ALTERNATE_PATH */
	struct table_node by_qpn; /* once its QP has had two paths */
	bool is_named;		  /* and neither loaded nor refused yet */

	/* The search of URCM_OPTION_FAILOVER. */
	bool has_heard_peer;
	uint8_t next_address, rounds, silent_laps;
};

struct queued_event {
	struct list in_channel, in_id;
	struct backend_id *id;
	struct backend_event event;
};

enum { OPTION_COUNT = URCM_OPTION_FAILOVER + 1 };

/* All that the backend keeps for a process. */
extern struct manager {
	struct list ids;
	unsigned last_serial;
	unsigned ids_in_use; /* that are neither new nor closed */
	struct timer hotplug_timer;

	/* From the environment, which is read once so that a bad value is named once. */
	bool has_read_settings, has_starting_psn, has_loopback_setting, hides_loopback_device;
	uint32_t options[OPTION_COUNT];

	uint16_t failed_port; /* the UDP port that manager_expose() could not open, if it failed */
	bool is_started, has_warned_of_failover;
	struct cm cm;
	struct reserve reserve;
	struct queued_event spare_events[RESERVE_COUNT];
} manager;

struct backend_channel {
	struct event_queue *events; /* NULL once closed */
	unsigned id_count;
	struct list orphaned; /* is queued while all of the channel's ids belong to our parent */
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
	struct timer late_events; /* runs while --chaos keeps some of those off the channel */
	unsigned queued_events, fetched;
	bool is_muted; /* a child that has not been accepted */

	union address local, remote;
	struct port port;
	struct id_device device;
	bool has_record, has_resolved_route;
	bool hides_device; /* from the program, until it resolves an address */
	struct path path;
	enum ibv_mtu mtu;
	uint16_t pkey;
	uint16_t dlid; /* on InfiniBand: the peer's, as far as we know it */
	struct ibv_sa_path_rec record;
	struct timer
		timer; /* for the next step of resolving, connecting or finding a second path */
	void (*neighbour_found)(struct backend_id *id, int status);
	uint64_t resolving_since_ns, resolving_limit_ns;

	/* Options. */
	uint8_t tos, ack_timeout;
	bool has_ack_timeout, has_family_only, has_starting_psn;
	uint32_t options[OPTION_COUNT];

	unsigned backlog, queued_requests;
	unsigned early_tries;
	bool connects_once;
	struct listener_query query;
	/* Only a connection to another host has one; see carrier/udp/orphans.h. */
	struct close_record *close_record;
	struct id_failover failover;
	struct cm_conn conn; /* open while conn.cm is set */
};

static inline bool packet_is_mad(const struct packet *packet)
{
	return packet->transport == TRANSPORT_UD && packet->opcode == OP_SEND_ONLY &&
	       packet->qkey == MAD_QKEY && pkey_is_default(packet->pkey) &&
	       packet->length == MAD_SIZE;
}

static inline bool id_is_datagram(const struct backend_id *id)
{
	return id->qp_type == IBV_QPT_UD;
}

/* IPoIB's is that of its broadcast group, which OpenSM sets to this by default. */
static inline uint32_t id_qkey(const struct backend_id *id)
{
	return id->space == RDMA_PS_IPOIB ? 0x0b1b : RDMA_UDP_QKEY;
}

static inline bool id_has_ended(const struct backend_id *id)
{
	return id->state == ID_REMOVED || id->state == ID_CLOSED;
}

/* ids.c */
struct backend_id *id_alloc(enum rdma_port_space space, enum ibv_qp_type qp_type,
			    const struct backend_id *listener);
void id_set_state(struct backend_id *id, enum id_state state);
void id_set_channel(struct backend_id *id, struct backend_channel *channel);
/* End its connection with @end_connection, stop its timer, and release its port. */
void id_stop(struct backend_id *id, void (*end_connection)(struct cm_conn *conn));
/* Close it if need be, and free it. */
void id_dispose(struct backend_id *id);
/* Close every id that is in use, without a word to its peer. */
void ids_abandon_all(void);

/* events.c */
/* Queue a copy of @event, for @id or for its child. -ENOMEM, with a warning, is the last resort. */
int events_post(struct backend_id *id, const struct backend_event *event);
int events_post_plain(struct backend_id *id, enum rdma_cm_event_type type, int status);
/* Drop all that are queued, and refuse the requests among them. */
void events_discard(struct backend_id *id);
/* Drop and refuse the queued requests whose child @is_chosen. */
void events_discard_requests(struct backend_id *id,
			     bool (*is_chosen)(const struct backend_id *child));
/* Drop that of one join. False if it is not queued. */
bool events_discard_group(struct backend_id *id, const void *group_owner);

/* bind.c */
int bind_to(struct backend_id *id, const union address *address, bool only_to_connect);

/* failover.c. The first three are the CM's callbacks. */
enum apr_status failover_check_path(struct cm_conn *conn, struct path *path);
bool failover_load_paths(struct cm_conn *conn, const struct path *primary,
			 const struct path *alternate, bool is_peer_ready);
void failover_path_refused(struct cm_conn *conn, const struct mad *apr);
/* The connection is established: look for an alternate path, if the id's options ask for that. */
void failover_search_soon(struct backend_id *id);
/* Tell the CM that a QP has migrated, so that it arms the old path. */
void failover_follow_qp(uint32_t qpn);
void failover_forget(struct backend_id *id);
/* rdma_notify() with IBV_EVENT_PATH_MIG, and URCM_OPTION_ALTERNATE_PATH. */
int failover_notify(struct backend_id *id);
int failover_name_path(struct backend_id *id, const void *value, size_t size);

/* hotplug.c */
/* Bind the id to the device of a local address. Returns -ENODEV if no device serves it. */
int hotplug_bind(struct backend_id *id, const union ibv_gid *gid, unsigned scope);
/* The host has changed: give ids any DEVICE_REMOVAL or ADDR_CHANGE that they are owed. */
void hotplug_check_soon(void);
/* Act as if every neighbour of @nic had got another MAC address. */
void hotplug_lose_neighbours(const struct nic *nic);

/* infiniband.c: what differs on an InfiniBand port. */
bool infiniband_names_gid(const union address *address);
/* The IP address of the local port that has the GID of @address, or :: for a wildcard. */
int infiniband_find_local(const union address *address, union ibv_gid *ip);
/* Set the id's path, peer and P_Key for an AF_IB destination. */
int infiniband_aim(struct backend_id *id, const union address *dst);
/* Set id->dlid for an id whose path has been found by IP. Returns an event's status. */
int infiniband_find_lid(struct backend_id *id);
/* Give @record the id's LIDs and GIDs. */
void infiniband_describe_route(const struct backend_id *id, struct ibv_sa_path_rec *record);
/* Take the id's P_Key and destination LID from a path record, which may be the program's. */
int infiniband_follow_route(struct backend_id *id, const struct ibv_sa_path_rec *record);
/* The peer has told us its LID, which may not be the one that we have guessed. */
void infiniband_learn_lid(struct backend_id *id, uint16_t lid);
struct ibv_ah_attr infiniband_ah_attr(const struct ibv_sa_path_rec *record);
/* The group that a join of @address is for. */
union ibv_gid infiniband_mgid(const struct backend_id *id, const struct sockaddr *address);

/* resolve.c: call @found once the next hop has answered, or with -ETIMEDOUT. */
int resolve_neighbour(struct backend_id *id, int timeout_ms,
		      void (*found)(struct backend_id *id, int status));

/* libfabric.c: whether libfabric may be looking for a device with this bind. Holds no lock. */
bool libfabric_may_be_probing(const union address *address);

/* listen.c: open port 4791 at any new address that a listener covers. */
void listen_expose_all(void);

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

/* dispatch.c */
void dispatch_clear(void);

/* manager.c. The first needs no lock. */
void manager_init(void);
/* Start the process and the CM, if that has not been done. */
int manager_start(void);
/* Let other hosts reach our CM and our QPs at the local address of @at. As udp_port_open(). */
int manager_expose(const struct path *at);
/* If we are killed, have another process that has the UDP port close the connection by @path. */
void manager_record_close(struct backend_id *id, const struct path *path);
/* Abandon all ids, and stop the CM. */
void manager_reset(void);
/* As the receive function of struct carrier, for a packet to the CM's QP. */
bool manager_receive(const struct packet *packet, const struct path *from);
void manager_peer_gone(const struct path *path);
/* The process is ending: tell the peers that are on other hosts. */
void manager_leave(void);

/* admit.c and reports.c: the CM's callbacks. */
enum cm_admission admit_request(struct cm *cm, const struct mad *request, const struct path *from,
				struct cm_conn **conn);
void reports_deliver(struct cm_conn *conn, enum cm_event event, const struct mad *cause);
/* Fill in the parameters of the event for a REQ, REP or SIDR message, less @skip private bytes. */
void reports_describe(const struct mad *mad, size_t skip, struct backend_event *event);
