#include "echo.h"

#include <error.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/util.h"

/* An echo can arrive before the message's ACK does, so several sends may be outstanding. */
enum { SEND_DEPTH = 256 };

bool echo_post_recv(struct echo_end *end)
{
	return !rdma_post_recv(end->id, NULL, end->bytes, end->size, end->mr);
}

bool echo_create_qp(struct echo_end *end)
{
	struct ibv_qp_init_attr attr = { .cap = { SEND_DEPTH, 1, 1, 1 }, .qp_type = IBV_QPT_RC };

	return !rdma_create_qp(end->id, NULL, &attr) && (end->bytes = calloc(2, end->size)) &&
	       (end->mr = rdma_reg_msgs(end->id, end->bytes, 2UL * end->size)) &&
	       !rdma_seterrno(ibv_req_notify_cq(end->id->recv_cq, 0)) && echo_post_recv(end);
}

/* Send completions are discarded: a failed send also flushes the receive, which reports it. */
bool echo_send(struct echo_end *end, uint8_t *bytes)
{
	while (ibv_poll_cq(end->id->send_cq, 1, &(struct ibv_wc){ 0 }) > 0)
		continue;
	return !rdma_post_send(end->id, NULL, bytes, end->size, end->mr, IBV_SEND_SIGNALED);
}

void echo_destroy(struct echo_end *end)
{
	if (end->id)
		rdma_destroy_ep(end->id);
	if (end->mr)
		rdma_dereg_mr(end->mr);
	free(end->bytes);
}

const char *echo_resolve(const char *host, uint16_t port, union address *address)
{
	char service[sizeof("65535")];
	struct addrinfo *found;
	int failure;

	snprintf(service, sizeof(service), "%u", port);
	/* Without hints glibc assumes AI_ADDRCONFIG, and refuses "::" on an IPv4-only host. */
	failure = getaddrinfo(host, service, &(struct addrinfo){ 0 }, &found);
	if (failure)
		return gai_strerror(failure);
	address_copy(address, found->ai_addr);
	freeaddrinfo(found);
	return NULL;
}

union address echo_resolve_or_exit(const char *host, uint16_t port)
{
	union address address;
	const char *failure = echo_resolve(host, port, &address);

	if (failure)
		error(EXIT_FAILURE, 0, "%s: %s", host, failure);
	return address;
}

EXPORT const struct probe probe = { serve, ping, examine, test_connection };
