/* Helpers for the examples. Any failure ends the program, with a message. */
#pragma once

#include <err.h>
#include <netdb.h>
#include <rdma/rdma_verbs.h>
#include <rdma/urcm.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

/* The CM makes CQs for a QP that is given none. */
#define SMALL_QP(type)                                                                             \
	(&(struct ibv_qp_init_attr){ .cap = { 16, 1, 1, 1 }, .qp_type = (type), .sq_sig_all = 1 })

/* A datagram arrives behind a header of 40 bytes. */
struct datagram {
	struct ibv_grh header;
	char text[64];
};

static inline void must(bool succeeded, const char *what)
{
	if (!succeeded)
		err(EXIT_FAILURE, "%s", what);
}

/* The caller frees it with rdma_freeaddrinfo(). */
static inline struct rdma_addrinfo *look_up(const char *host, const char *port,
					    struct rdma_addrinfo hints)
{
	struct rdma_addrinfo *address;
	int failure = rdma_getaddrinfo(host, port, &hints, &address);

	must(failure != -1, "rdma_getaddrinfo");
	if (failure)
		errx(EXIT_FAILURE, "%s: %s", host, gai_strerror(failure));
	return address;
}

/* A synchronous id: bound if @flags is RAI_PASSIVE, else with its route resolved and a QP. */
static inline struct rdma_cm_id *open_endpoint(const char *host, const char *port, int flags)
{
	struct rdma_addrinfo *address =
		look_up(host, port, (struct rdma_addrinfo){ flags, .ai_port_space = RDMA_PS_TCP });
	struct rdma_cm_id *id;

	must(!rdma_create_ep(&id, address, NULL, SMALL_QP(IBV_QPT_RC)), "rdma_create_ep");
	rdma_freeaddrinfo(address);
	return id;
}

/* Wait for an event of @type, and acknowledge it. The copy has no private data. */
static inline struct rdma_cm_event expect(struct rdma_event_channel *channel,
					  enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event, copy;
	char text[URCM_SENTENCE_SIZE];

	must(!urcm_get_cm_event_timeout(channel, &event, 30000), rdma_event_str(type));
	if (event->event != type)
		errx(EXIT_FAILURE, "%s", urcm_describe_event(event, text, sizeof(text)));
	copy = *event;
	rdma_ack_cm_event(event);
	return copy;
}

/* An id on @channel, with a route to @address and a QP. */
static inline struct rdma_cm_id *open_to(struct rdma_event_channel *channel,
					 enum rdma_port_space space, struct sockaddr *address)
{
	struct rdma_cm_id *id;

	must(!rdma_create_id(channel, &id, NULL, space), "rdma_create_id");
	must(!rdma_resolve_addr(id, NULL, address, 2000), "rdma_resolve_addr");
	expect(channel, RDMA_CM_EVENT_ADDR_RESOLVED);
	must(!rdma_resolve_route(id, 2000), "rdma_resolve_route");
	expect(channel, RDMA_CM_EVENT_ROUTE_RESOLVED);
	must(!rdma_create_qp(id, NULL, SMALL_QP(id->qp_type)), "rdma_create_qp");
	return id;
}

/* The same, with a route to @listener, which is in this process. */
static inline struct rdma_cm_id *open_towards(struct rdma_event_channel *channel,
					      struct rdma_cm_id *listener)
{
	return open_to(channel, listener->ps, rdma_get_local_addr(listener));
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
