/* What urcm adds to the interface of librdmacm. */
#ifndef RDMA_URCM_H
#define RDMA_URCM_H

#include <rdma/rdma_cma.h>

#ifdef __cplusplus
extern "C" {
#endif

#include <rdma/rdma_cma.h>

/*
 * A level for rdma_set_option(). Each value but the last is a uint32_t; one out of range is EINVAL.
 * A child starts with its listener's values, and any other id with those of the environment
 * variable that is named like the option, without "OPTION_". With the kernel's CM, the level is
 * unknown: ENOSYS.
 */
#define URCM_OPTION 0x7572

enum {
	/* These three go in the REQ, and hold for both ends. Set them before rdma_connect(). */
	URCM_OPTION_CM_RETRIES, /* 0 to 15, which is the default */
	/* How long we, and the peer, may take to answer: 4.096 us x 2^(0 to 31), by default 20. */
	URCM_OPTION_LOCAL_CM_TIMEOUT,
	URCM_OPTION_REMOTE_CM_TIMEOUT,

	/* The first PSN that our QP expects; random by default. Set it before connect or accept. */
	URCM_OPTION_STARTING_PSN,

	/* When rdma_connect() ends UNREACHABLE; 0, the default, leaves that to the retries. */
	URCM_OPTION_CONNECT_DEADLINE_MS,

	/*
	 * How soon a connection ends when its peer on another host is silent; 0, the default, is
	 * never.
	 */
	URCM_OPTION_KEEPALIVE_MS,

	/*
	 * If 1 at both ends, they find an alternate path themselves. Set it before connect or
	 * accept.
	 */
	URCM_OPTION_FAILOVER,

	/* A struct urcm_alternate_path. Set it just before rdma_connect(), or once established. */
	URCM_OPTION_ALTERNATE_PATH,

	/* If 1, a connect to a port at which nobody listens fails at once, and is not repeated. */
	URCM_OPTION_CONNECT_ONCE,
};

/* Each address is AF_INET or AF_INET6, and its port is ignored. */
struct urcm_alternate_path {
	struct sockaddr_storage src_addr; /* if it is zero, the route chooses */
	struct sockaddr_storage dst_addr;
};

/*
 * Like rdma_get_cm_event(), but fails with ETIMEDOUT after @timeout_ms, unless that is negative.
 * It does not matter whether the channel's descriptor is non-blocking.
 */
int urcm_get_cm_event_timeout(struct rdma_event_channel *channel, struct rdma_cm_event **event,
			      int timeout_ms);

/* Room for any sentence. */
#define URCM_SENTENCE_SIZE 320

/* Put a sentence about the event and its status in @text, cut to fit, and return @text. */
char *urcm_describe_event(const struct rdma_cm_event *event, char *text, size_t size);

/* Channels on the program's own libevent loop. The attach calls return NULL with errno set. */

struct event_base;
struct urcm_attachment;

/* The event is acknowledged for the callback, which may destroy its id. */
typedef void urcm_event_callback(struct rdma_cm_event *event, void *context);

/* The event is acknowledged and @cq is armed again. Poll it until it is empty, or destroy it. */
typedef void urcm_cq_callback(struct ibv_cq *cq, void *context);

struct urcm_attachment *urcm_attach_event_channel(struct event_base *base,
						  struct rdma_event_channel *channel,
						  urcm_event_callback *callback, void *context);

/* Arm each CQ of the channel once, with ibv_req_notify_cq(). */
struct urcm_attachment *urcm_attach_comp_channel(struct event_base *base,
						 struct ibv_comp_channel *channel,
						 urcm_cq_callback *callback, void *context);

/* Before the channel or the base is destroyed. A callback may call it. Takes NULL. */
void urcm_detach(struct urcm_attachment *attachment);

#ifdef __cplusplus
}
#endif

#endif
