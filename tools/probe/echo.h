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

/* What each end has of a connection. */
struct echo_end {
	struct rdma_cm_id *id;
	uint8_t *bytes; /* @size to receive into, then @size more */
	uint32_t size;
	struct ibv_mr *mr;
	struct urcm_attachment *receives;
};

/* Give end->id a QP with a receive posted. These return false with errno set. */
bool echo_equip(struct echo_end *end, struct event_base *base, urcm_cq_callback *on_receive,
		void *context);
bool echo_expect(struct echo_end *end);
bool echo_send(struct echo_end *end, uint8_t *bytes);
/* Destroys the id too, and as much as echo_equip() has made. */
void echo_dismantle(struct echo_end *end);

/* Returns NULL, or why the name has no address. */
const char *echo_look_up(const char *host, uint16_t port, union address *address);

/* It serves for as long as the process lives. NULL with errno set on failure. */
struct rdma_cm_id *echo_listen(struct event_base *base, union address *address, bool is_quiet);

struct echo_outcome {
	char failure[URCM_SENTENCE_SIZE]; /* empty if there was none */
	int status;			  /* of the event that it describes, if any */
	double connect_us, least_us, total_us, most_us;
	uint32_t count;
};

/* Runs the loop until the pings are over. */
struct echo_outcome echo_ping(struct event_base *base, union address *address,
			      const struct ping_terms *terms, bool is_quiet);
