/* What the module's files share. The ping client SENDs, and the server SENDs the bytes back. */
#pragma once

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
};

/* Give end->id a QP, with a receive posted and its CQ armed. These return false with errno set. */
bool echo_create_qp(struct echo_end *end);
bool echo_post_recv(struct echo_end *end);
bool echo_send(struct echo_end *end, uint8_t *bytes);
/* Destroy the id and whatever echo_create_qp() has made, even if that call failed. */
void echo_destroy(struct echo_end *end);

/* Returns NULL, or why the name has no address. */
const char *echo_resolve(const char *host, uint16_t port, union address *address);
union address echo_resolve_or_exit(const char *host, uint16_t port);

/* The members of struct probe. */
int serve(const struct ping_options *options);
int ping(const struct ping_options *options);
void examine(const char *host, bool is_real, char own_host[NI_MAXHOST], report_fn *report);
bool test_connection(const char *host, uint16_t port, report_fn *report);
