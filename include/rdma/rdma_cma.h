/*
 * The RDMA connection manager's interface, compatible in source and binary with librdmacm's.
 *
 * Unless a comment says otherwise, a call returns 0, or -1 with errno set. Calls that take time
 * report their outcome as an event on the id's channel. An id that was made without a channel is
 * synchronous: such calls wait for the event, and leave it in id->event.
 */
#ifndef RDMA_CMA_H
#define RDMA_CMA_H

#include <infiniband/sa.h>
#include <infiniband/verbs.h>
#include <netinet/in.h>
#include <sys/socket.h>

#ifdef __cplusplus
extern "C" {
#endif

/* <infiniband/verbs.h> defines this from rdma-core 31 on. */
struct ibv_ece;

enum rdma_cm_event_type {
	RDMA_CM_EVENT_ADDR_RESOLVED,
	RDMA_CM_EVENT_ADDR_ERROR,
	RDMA_CM_EVENT_ROUTE_RESOLVED,
	RDMA_CM_EVENT_ROUTE_ERROR,
	RDMA_CM_EVENT_CONNECT_REQUEST,
	RDMA_CM_EVENT_CONNECT_RESPONSE, /* in place of ESTABLISHED, if there is no id->qp */
	RDMA_CM_EVENT_CONNECT_ERROR,
	RDMA_CM_EVENT_UNREACHABLE,
	RDMA_CM_EVENT_REJECTED,
	RDMA_CM_EVENT_ESTABLISHED,
	RDMA_CM_EVENT_DISCONNECTED,
	RDMA_CM_EVENT_DEVICE_REMOVAL,
	RDMA_CM_EVENT_MULTICAST_JOIN,
	RDMA_CM_EVENT_MULTICAST_ERROR,
	RDMA_CM_EVENT_ADDR_CHANGE,
	RDMA_CM_EVENT_TIMEWAIT_EXIT, /* the QP may be used for another connection */
	RDMA_CM_EVENT_ADDRINFO_RESOLVED,
	RDMA_CM_EVENT_ADDRINFO_ERROR,
	RDMA_CM_EVENT_USER, /* from rdma_write_cm_event() */
	RDMA_CM_EVENT_INTERNAL,
};

/* Each space has its own 65,536 ports, none of which is a port of the host's TCP or UDP. */
enum rdma_port_space {
	RDMA_PS_IPOIB = 0x0002,
	RDMA_PS_TCP = 0x0106, /* connections, on RC QPs */
	RDMA_PS_UDP = 0x0111, /* datagrams, on UD QPs */
	RDMA_PS_IB = 0x013F,  /* either */
};

/* An InfiniBand service id is the prefix of a port space, plus a port. */
#define RDMA_IB_IP_PS_MASK 0xFFFFFFFFFFFF0000ULL
#define RDMA_IB_IP_PORT_MASK 0x000000000000FFFFULL
#define RDMA_IB_IP_PS_TCP 0x0000000001060000ULL
#define RDMA_IB_IP_PS_UDP 0x0000000001110000ULL
#define RDMA_IB_PS_IB 0x00000000013F0000ULL

/* The Q_Key of every UD QP that the CM sets up. */
#define RDMA_UDP_QKEY 0x01234567

struct rdma_ib_addr {
	union ibv_gid sgid;
	union ibv_gid dgid;
	__be16 pkey;
};

/* The source is always this end. */
struct rdma_addr {
	union {
		struct sockaddr src_addr;
		struct sockaddr_in src_sin;
		struct sockaddr_in6 src_sin6;
		struct sockaddr_storage src_storage;
	};
	union {
		struct sockaddr dst_addr;
		struct sockaddr_in dst_sin;
		struct sockaddr_in6 dst_sin6;
		struct sockaddr_storage dst_storage;
	};
	union {
		struct rdma_ib_addr ibaddr;
	} addr;
};

struct rdma_route {
	struct rdma_addr addr;
	struct ibv_sa_path_rec *path_rec;
	int num_paths;
};

struct rdma_event_channel {
	int fd; /* readable while an event is queued; may be made non-blocking */
};

/* The counterpart of a socket. */
struct rdma_cm_id {
	struct ibv_context *verbs; /* NULL until an address has chosen the device */
	struct rdma_event_channel *channel;
	void *context; /* the program's own */
	struct ibv_qp *qp;
	struct rdma_route route;
	enum rdma_port_space ps;
	uint8_t port_num;
	struct rdma_cm_event
		*event; /* the latest of a synchronous id, which acknowledges it itself */
	struct ibv_comp_channel
		*send_cq_channel; /* these four are set if rdma_create_qp() made them */
	struct ibv_cq *send_cq;
	struct ibv_comp_channel *recv_cq_channel;
	struct ibv_cq *recv_cq;
	struct ibv_srq *srq;
	struct ibv_pd *pd;
	enum ibv_qp_type qp_type;
};

/* As a depth, these ask for the most that is possible. */
enum { RDMA_MAX_RESP_RES = 0xFF, RDMA_MAX_INIT_DEPTH = 0xFF };

/* In an event the two depths are already swapped, so that it can be passed to rdma_accept(). */
struct rdma_conn_param {
	const void *private_data;
	uint8_t private_data_len;
	uint8_t responder_resources; /* READs and atomics that the peer may have in flight */
	uint8_t initiator_depth;     /* and that this end may */
	uint8_t flow_control;
	uint8_t retry_count;	 /* the connector's holds for both ends */
	uint8_t rnr_retry_count; /* for the peer's sends; 7 is without end */
	uint8_t srq;		 /* these two count only if the id has no QP */
	uint32_t qp_num;
};

/* How to reach the UD QP that has answered. */
struct rdma_ud_param {
	const void *private_data;
	uint8_t private_data_len;
	struct ibv_ah_attr ah_attr;
	uint32_t qp_num;
	uint32_t qkey;
};

struct rdma_cm_event {
	struct rdma_cm_id *id; /* a new one, in a CONNECT_REQUEST */
	struct rdma_cm_id *listen_id;
	enum rdma_cm_event_type event;
	int status; /* 0, a negative errno, or a positive InfiniBand reason */
	union {
		struct rdma_conn_param conn;
		struct rdma_ud_param ud;
		uint64_t arg;
	} param;
};

#define RAI_PASSIVE 0x00000001	   /* the address is one to listen on */
#define RAI_NUMERICHOST 0x00000002 /* look up no name */
#define RAI_NOROUTE 0x00000004
#define RAI_FAMILY 0x00000008 /* read the node as an address of ai_family */
#define RAI_SA 0x00000010     /* ask an InfiniBand subnet administrator */
#define RAI_DNS 0x00000020

struct rdma_addrinfo {
	int ai_flags;
	int ai_family;
	int ai_qp_type;
	int ai_port_space;
	socklen_t ai_src_len;
	socklen_t ai_dst_len;
	struct sockaddr *ai_src_addr;
	struct sockaddr *ai_dst_addr;
	char *ai_src_canonname;
	char *ai_dst_canonname;
	size_t ai_route_len;
	void *ai_route; /* an array of struct ibv_path_data */
	size_t ai_connect_len;
	void *ai_connect; /* goes in front of the connector's private data */
	struct rdma_addrinfo *ai_next;
};

enum rdma_cm_join_mc_attr_mask {
	RDMA_CM_JOIN_MC_ATTR_ADDRESS = 1 << 0,
	RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS = 1 << 1,
	RDMA_CM_JOIN_MC_ATTR_RESERVED = 1 << 2,
};

enum rdma_cm_mc_join_flags {
	RDMA_MC_JOIN_FLAG_FULLMEMBER,
	RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER,
	RDMA_MC_JOIN_FLAG_RESERVED,
};

struct rdma_cm_join_mc_attr_ex {
	uint32_t comp_mask;
	uint32_t join_flags;
	struct sockaddr *addr;
};

/* The levels of rdma_set_option(), and the options of each with the type of their values. */
enum { RDMA_OPTION_ID = 0, RDMA_OPTION_IB = 1 };

enum {
	RDMA_OPTION_ID_TOS = 0,		/* uint8_t */
	RDMA_OPTION_ID_REUSEADDR = 1,	/* int */
	RDMA_OPTION_ID_AFONLY = 2,	/* int */
	RDMA_OPTION_ID_ACK_TIMEOUT = 3, /* uint8_t */
};

enum {
	RDMA_OPTION_IB_PATH = 1, /* struct ibv_path_data[] */
};

/* Channels and events */

/* Returns NULL with errno set on failure. */
struct rdma_event_channel *rdma_create_event_channel(void);
void rdma_destroy_event_channel(struct rdma_event_channel *channel);

/* Blocks like read(2). Acknowledge each event, which frees it and its private data. */
int rdma_get_cm_event(struct rdma_event_channel *channel, struct rdma_cm_event **event);
int rdma_ack_cm_event(struct rdma_cm_event *event);

/* Queue an event of type RDMA_CM_EVENT_USER. */
int rdma_write_cm_event(struct rdma_cm_id *id, enum rdma_cm_event_type event, int status,
			uint64_t arg);

const char *rdma_event_str(enum rdma_cm_event_type event);

/* Ids */

int rdma_create_id(struct rdma_event_channel *channel, struct rdma_cm_id **id, void *context,
		   enum rdma_port_space ps);

/* These two wait until every event that was fetched for the id has been acknowledged. */
int rdma_destroy_id(struct rdma_cm_id *id);
int rdma_migrate_id(struct rdma_cm_id *id, struct rdma_event_channel *channel);

int rdma_set_option(struct rdma_cm_id *id, int level, int optname, void *optval, size_t optlen);

/* A synchronous id that is bound, or has its route resolved and a QP, as @res says. */
int rdma_create_ep(struct rdma_cm_id **id, struct rdma_addrinfo *res, struct ibv_pd *pd,
		   struct ibv_qp_init_attr *qp_init_attr);

/* Destroys its QP and SRQ too. */
void rdma_destroy_ep(struct rdma_cm_id *id);

/* The contexts that ids use, in a list that ends with NULL. They stay open. */
struct ibv_context **rdma_get_devices(int *num_devices);
void rdma_free_devices(struct ibv_context **list);

/* Addresses */

/* Returns 0, an EAI code of getaddrinfo(3), or -1 with errno set. */
int rdma_getaddrinfo(const char *node, const char *service, const struct rdma_addrinfo *hints,
		     struct rdma_addrinfo **res);
void rdma_freeaddrinfo(struct rdma_addrinfo *res);

/* The same with an event, after which the list is collected once. */
int rdma_resolve_addrinfo(struct rdma_cm_id *id, const char *node, const char *service,
			  const struct rdma_addrinfo *hints);
int rdma_query_addrinfo(struct rdma_cm_id *id, struct rdma_addrinfo **info);

int rdma_bind_addr(struct rdma_cm_id *id, struct sockaddr *addr);
int rdma_resolve_addr(struct rdma_cm_id *id, struct sockaddr *src_addr, struct sockaddr *dst_addr,
		      int timeout_ms);
int rdma_resolve_route(struct rdma_cm_id *id, int timeout_ms);

/* In network byte order; 0 if there is none. */
__be16 rdma_get_src_port(struct rdma_cm_id *id);
__be16 rdma_get_dst_port(struct rdma_cm_id *id);

static inline struct sockaddr *rdma_get_local_addr(struct rdma_cm_id *id)
{
	return &id->route.addr.src_addr;
}

static inline struct sockaddr *rdma_get_peer_addr(struct rdma_cm_id *id)
{
	return &id->route.addr.dst_addr;
}

/* Queue pairs */

/* Make id->qp, whose states the CM then sees to. A PD or CQ that is left out is supplied. */
int rdma_create_qp(struct rdma_cm_id *id, struct ibv_pd *pd, struct ibv_qp_init_attr *qp_init_attr);
int rdma_create_qp_ex(struct rdma_cm_id *id, struct ibv_qp_init_attr_ex *qp_init_attr);
void rdma_destroy_qp(struct rdma_cm_id *id);

/* For a QP of the program's own: the attributes that take it to qp_attr->qp_state. */
int rdma_init_qp_attr(struct rdma_cm_id *id, struct ibv_qp_attr *qp_attr, int *qp_attr_mask);

/* Likewise: vendor options (enhanced connection establishment) to offer, and those offered. */
int rdma_set_local_ece(struct rdma_cm_id *id, struct ibv_ece *ece);
int rdma_get_remote_ece(struct rdma_cm_id *id, struct ibv_ece *ece);

/* Connections */

int rdma_listen(struct rdma_cm_id *id, int backlog);

/* Wait for a request on a synchronous listener. */
int rdma_get_request(struct rdma_cm_id *listen, struct rdma_cm_id **id);

int rdma_connect(struct rdma_cm_id *id, struct rdma_conn_param *conn_param);
int rdma_accept(struct rdma_cm_id *id, struct rdma_conn_param *conn_param);

/* The peer sees reason 28, or with the second 35. */
int rdma_reject(struct rdma_cm_id *id, const void *private_data, uint8_t private_data_len);
int rdma_reject_ece(struct rdma_cm_id *id, const void *private_data, uint8_t private_data_len);

/* Finish the handshake after a CONNECT_RESPONSE. */
int rdma_establish(struct rdma_cm_id *id);

/* Pass on IBV_EVENT_COMM_EST: data has arrived before the handshake's last message. */
int rdma_notify(struct rdma_cm_id *id, enum ibv_event_type event);

/* Flushes id->qp. Both ends should call it. */
int rdma_disconnect(struct rdma_cm_id *id);

/* Multicast */

/*
 * For a UD id that is bound to an address, or has resolved one. The MULTICAST_JOIN event says how
 * to send to the group, and has @context as its private data. Fetching it attaches id->qp.
 */
int rdma_join_multicast(struct rdma_cm_id *id, struct sockaddr *addr, void *context);
int rdma_join_multicast_ex(struct rdma_cm_id *id, struct rdma_cm_join_mc_attr_ex *mc_join_attr,
			   void *context);

/* Waits until the event has been acknowledged, if it was fetched. */
int rdma_leave_multicast(struct rdma_cm_id *id, struct sockaddr *addr);

#ifdef __cplusplus
}
#endif

#endif
