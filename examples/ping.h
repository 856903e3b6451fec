/*
 * What ping-server and ping-client share. One ping goes like this:
 *
 *   1. The client SENDs a struct ping_offer, which says where its text is and where to put the
 * echo.
 *   2. The server READs the text, WRITEs it back, and SENDs an empty message to say so.
 *
 * The client's CPU takes no part in step 2 until that last message: this is what RDMA is for.
 */
#pragma once

#include <err.h>
#include <netdb.h>
#include <rdma/rdma_verbs.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

enum { PING_SIZE = 64 };

/* In network byte order. */
struct ping_offer {
	uint64_t text_address, echo_address;
	uint32_t text_key, echo_key;
};

static inline void must(bool succeeded, const char *what)
{
	if (!succeeded)
		err(EXIT_FAILURE, "%s", what);
}

/* A synchronous id: bound if @flags is RAI_PASSIVE, else with its route resolved and a QP. */
static inline struct rdma_cm_id *open_endpoint(const char *host, const char *port, int flags)
{
	struct rdma_addrinfo hints = { .ai_flags = flags, .ai_port_space = RDMA_PS_TCP }, *address;
	struct ibv_qp_init_attr qp = {
		.cap = { .max_send_wr = 1, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1 },
		.sq_sig_all = 1
	};
	struct rdma_cm_id *id;
	int failure = rdma_getaddrinfo(host, port, &hints, &address);

	must(failure != -1, "rdma_getaddrinfo");
	if (failure)
		errx(EXIT_FAILURE, "%s port %s: %s", host, port, gai_strerror(failure));
	must(!rdma_create_ep(&id, address, NULL, &qp), "rdma_create_ep");
	rdma_freeaddrinfo(address);
	return id;
}

/* Wait for the operation that has just been posted; @posted is what the post returned. */
static inline void finish(struct rdma_cm_id *id, int posted, const char *what)
{
	struct ibv_wc wc;

	must(!posted && rdma_get_send_comp(id, &wc) == 1, what);
	if (wc.status != IBV_WC_SUCCESS)
		errx(EXIT_FAILURE, "%s: %s", what, ibv_wc_status_str(wc.status));
}

/* Wait for a receive, and return its length. */
static inline uint32_t receive(struct rdma_cm_id *id)
{
	struct ibv_wc wc;

	must(rdma_get_recv_comp(id, &wc) == 1, "receive");
	if (wc.status != IBV_WC_SUCCESS)
		errx(EXIT_FAILURE, "receive: %s", ibv_wc_status_str(wc.status));
	return wc.byte_len;
}
