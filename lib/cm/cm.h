/*
 * The InfiniBand connection manager: connections (REQ to DREP) and datagram lookups (SIDR).
 *
 * The owner passes in messages, calls and timers, and is called back through struct cm_ops. The CM
 * does no I/O and allocates no connections: the owner embeds each in an object of its own. A
 * callback runs inside the call that caused it, and must not call into the CM.
 */
#pragma once

#include "base/list.h"
#include "base/table.h"
#include "base/timer.h"
#include "wire/mad.h"
#include "wire/path.h"

/* The bits of a communication id that the CM chooses. The owner chooses those above. */
enum { COMM_ID_INDEX_BITS = 20 };

enum cm_state {
	CM_IDLE,
	CM_REQ_SENT,
	CM_MRA_REQ_RCVD, /* the acceptor has asked for more time */
	CM_REQ_RCVD,	 /* waiting for the program; a repeated REQ is answered by an MRA */
	CM_REP_SENT,
	CM_MRA_REP_RCVD,
	CM_REP_RCVD, /* waiting for the program; a repeated REP is answered by an MRA */
	CM_ESTABLISHED,
	CM_DREQ_SENT,
	CM_DREQ_RCVD,
	CM_TIMEWAIT,
	CM_SIDR_REQ_SENT,
	CM_SIDR_REQ_RCVD,
	CM_STATE_COUNT,
};

enum cm_input {
	/* Messages that matched the connection. */
	CM_RX_REQ,
	CM_RX_MRA_REQ,
	CM_RX_MRA_REP,
	CM_RX_REJ,
	CM_RX_REJ_STALE,
	CM_RX_REP,
	CM_RX_RTU,
	CM_RX_DREQ,
	CM_RX_DREP,
	CM_RX_SIDR_REQ,
	CM_RX_SIDR_REP,
	CM_RX_LAP,
	CM_RX_APR,
	/* The retries are used up, the keepalive is unanswered, or the timewait is over. */
	CM_TIMEOUT,
	/* The owner's calls. The owner supplies the message that is named in brackets. */
	CM_CONNECT,   /* (REQ) */
	CM_LOOKUP,    /* (SIDR_REQ) */
	CM_ACCEPT,    /* (REP, or SIDR_REP) */
	CM_REJECT,    /* (REJ, or SIDR_REP) */
	CM_ESTABLISH, /* the connector's QP is ready */
	CM_NOTIFY,    /* data has reached the acceptor ahead of the RTU */
	CM_LOAD_PATH, /* (LAP, of which only the path counts) */
	CM_MIGRATE,   /* (the same, with the path that the QP has migrated to) */
	CM_DISCONNECT,
	CM_DESTROY,
	CM_INPUT_COUNT,
};

enum cm_event {
	CM_EVENT_NONE,
	CM_EVENT_REQUEST, /* REQ or SIDR_REQ */
	CM_EVENT_REPLY,
	CM_EVENT_ESTABLISHED,
	CM_EVENT_REJECTED,
	CM_EVENT_UNANSWERED,
	CM_EVENT_DISCONNECTED,
	CM_EVENT_DISCONNECT_UNANSWERED,
	CM_EVENT_TIMEWAIT_EXIT,
	CM_EVENT_SIDR_REPLY,
};

/* The owner's verdict on a new request. */
enum cm_admission {
	CM_ADMITTED,
	CM_NO_LISTENER,
	CM_BAD_PATH,
	CM_BAD_ALTERNATE,
	CM_BAD_MTU,
	CM_REFUSED,	 /* the listener does not take such requests */
	CM_BUSY,	 /* the connector should ask again */
	CM_REJECTED_FOR, /* plus a reason of the owner's choice */
};

/* One side's QP parameters, from the REQ or the REP. */
struct cm_endpoint {
	uint32_t id; /* communication id */
	uint32_t qpn, starting_psn;
	uint8_t responder_resources, initiator_depth, rnr_retry_count;
};

/* Time limits. 0 disables either. */
struct cm_limits {
	uint32_t connect_ms;   /* a request's deadline, instead of retries; MRAs do not extend it */
	uint32_t keepalive_ms; /* how long a peer on another host may stay silent */
};

/* See cm/alternate.h. */
struct cm_alternate {
	bool is_loaded;
	struct path loaded;
	struct path proposed; /* in the REQ, in our latest LAP, or in our suggestion; else zero */
	uint32_t highest_number; /* of any LAP, from either end */
	uint32_t loaded_number;	 /* of the latest LAP, from either end, that succeeded */
	uint32_t own_number;	 /* of our latest LAP */
	struct timer timer;	 /* runs while that LAP is unanswered */
	uint8_t sends;
	bool is_proving; /* that LAP travels on the proposed path alone */
};

/* The owner may read every member, and must not change any. */
struct cm_conn {
	struct cm *cm;
	enum cm_state state;
	struct path path;
	struct cm_endpoint local, remote;
	uint64_t remote_guid, service_id;
	uint8_t transport, mtu, retry_count, ack_timeout;
	bool is_connector, is_xrc_target;
	struct cm_alternate alternate;
	bool is_preview; /* a copy made by cm_preview_close(), which sends nothing */

	uint64_t transaction;	/* of the request being answered or made */
	uint8_t sent[MAD_SIZE]; /* the latest message, kept for retransmission */

	struct timer timer;
	uint64_t interval_ns; /* the protocol's retry interval */
	uint8_t max_retries, service_timeout;
	uint64_t wait_ns, give_up_ns;
	struct cm_limits limits;
	uint8_t probes;	  /* keepalive probes that are unanswered; counted only under a limit */
	uint32_t repeats; /* retransmissions after a timeout */

	struct list by_peer;
	struct table_node by_local_id, by_remote_id, by_remote_qpn;
};

struct cm_ops {
	void (*send)(struct cm *cm, const struct path *to, const uint8_t mad[MAD_SIZE]);

	/* Decide on a new request. To admit it, set *conn to a connection from cm_open(). */
	enum cm_admission (*admit)(struct cm *cm, const struct mad *request,
				   const struct path *from, struct cm_conn **conn);

	/* @cause is the message behind the event, if there was one. */
	void (*report)(struct cm_conn *conn, enum cm_event event, const struct mad *cause);

	/* The state has changed. @mad is the message received or supplied, if any. */
	void (*trace)(const struct cm_conn *conn, enum cm_state old, enum cm_input input,
		      const struct mad *mad);

	/*
	 * Whether @path can be an alternate path. If so, make it ready to carry packets, and set
	 * its hop limit. A local address of zero asks the owner to choose one.
	 */
	enum apr_status (*check_path)(struct cm_conn *conn, struct path *path);

	/*
	 * Give the QP these two paths, migrating it if need be. If @is_peer_ready, the peer's QP
	 * has both as well. Returns false if the QP cannot take them.
	 */
	bool (*load_paths)(struct cm_conn *conn, const struct path *primary,
			   const struct path *alternate, bool is_peer_ready);

	/* Our LAP has failed. @apr is NULL if there was no answer. */
	void (*path_refused)(struct cm_conn *conn, const struct mad *apr);
};

enum { CM_PEER_BUCKETS = 1021 /* a prime */ };

struct cm {
	const struct cm_ops *ops;
	struct timers *timers;
	uint64_t guid;
	uint32_t next_id;
	struct list by_peer[CM_PEER_BUCKETS];
	struct table by_local_id, by_remote_id, by_remote_qpn;
};

/* Communication ids count up from @first_id, and keep its top 12 bits. */
void cm_init(struct cm *cm, const struct cm_ops *ops, struct timers *timers, uint64_t guid,
	     uint32_t first_id);

/* Make @conn an idle connection to the peer at @path. -ENOSPC if all ids are taken. */
int cm_open(struct cm *cm, struct cm_conn *conn, const struct path *path);

void cm_set_limits(struct cm_conn *conn, struct cm_limits limits);

/* Send the REJ, DREQ or DREP that the state calls for, without retries, and release @conn. */
void cm_close(struct cm_conn *conn);

/* The message that cm_close() would send now, or else the DREQ that is under way. False if none. */
bool cm_preview_close(const struct cm_conn *conn, uint8_t mad[MAD_SIZE]);

/* Release @conn without sending anything. */
void cm_abandon(struct cm_conn *conn);

/*
 * Apply one of the owner's calls. The CM fills in the ids of @mad, and the other fields that it
 * knows. Returns -EINVAL, and does nothing, if the state does not allow the call.
 */
int cm_call(struct cm_conn *conn, enum cm_input call, struct mad *mad);

/* Handle a MAD. Returns false if it was dropped: malformed, unmatched or in a wrong state. */
bool cm_receive(struct cm *cm, const uint8_t bytes[MAD_SIZE], const struct path *from);

/* The listener for an unanswered request has been found at @peer: send the request there. */
void cm_redirect(struct cm_conn *conn, uint16_t peer);

/* Act as if the peer had answered the request with a REJ for @reason, or refused the lookup. */
void cm_suppose_rejection(struct cm_conn *conn, enum rej_reason reason);
/* No listener exists for the request: act as if the peer's CM had rejected it for that. */
void cm_nobody_listens(struct cm_conn *conn);

/* The peer has died: act as if it had closed the connection. */
void cm_peer_died(struct cm_conn *conn);

/* The peer at @path is gone: apply one of the two calls above to each of its connections. */
void cm_peer_gone(struct cm *cm, const struct path *path);

/* The attributes that take the connection's QP to attr->qp_state, without the address vector. */
int cm_qp_attr(const struct cm_conn *conn, struct ibv_qp_attr *attr, int *mask);

/* A path as the alternate path of a REQ or a LAP; and that of a received one, as we see it. */
struct mad_path cm_describe_path(const struct path *path, unsigned ack_timeout);
struct path cm_alternate_of(const struct path *primary, const struct mad *received);

const char *cm_state_name(enum cm_state state);
const char *cm_input_name(enum cm_input input);
