/* The two ends of a ping, on libevent. The client SENDs, and the server SENDs it back. */
#pragma once

#include <event2/event.h>
#include <rdma/rdma_verbs.h>
#include <rdma/urcm.h>

#include "probe.h"
#include "wire/address.h"

/* The request's private data. */
struct echo_hello {
	char mark[12];
	__be32 size;
};
#define ECHO_MARK "urcm ping 1"

/* One end's resources for a connection. */
struct echo_end {
	struct rdma_cm_id *id;
	uint8_t *bytes; /* a receive buffer of @size bytes, and then a send buffer */
	uint32_t size;
	struct ibv_mr *mr;
	struct urcm_attachment *receives;
};

/* Give end->id a QP with a receive posted. These return false with errno set. */
bool echo_create_qp(struct echo_end *end, struct event_base *base, urcm_cq_callback *on_receive,
		    void *context);
bool echo_post_recv(struct echo_end *end);
bool echo_send(struct echo_end *end, uint8_t *bytes);
/* Destroy the id and whatever echo_create_qp() has made, even if that call failed. */
void echo_destroy(struct echo_end *end);

/* Returns NULL, or why the name has no address. */
const char *echo_resolve(const char *host, uint16_t port, union address *address);

/* Start a server that lasts as long as the process. Returns NULL with errno set on failure. */
struct rdma_cm_id *echo_listen(struct event_base *base, union address *address);

struct echo_result {
	char failure[URCM_SENTENCE_SIZE]; /* empty if there was none */
	int status;			  /* of the CM event that failed, if one did */
	double connect_us, least_us, total_us, most_us;
	uint32_t count;
};

/* Runs the loop until the pings are over. */
struct echo_result echo_ping(struct event_base *base, union address *address,
			     const struct ping_options *options, bool is_quiet);
