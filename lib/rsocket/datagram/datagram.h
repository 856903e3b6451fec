/*
 * Datagram sockets. Each has a UDP socket, and a UD QP for each local address in use. The first
 * datagrams go by UDP and carry our QP number. Once the receiver has replied with its own, we use
 * UD.
 */
#pragma once

#include "base/table.h"
#include "rsocket/datagram/header.h"
#include "rsocket/socket.h"

/* The UD QP at one local address. */
struct ud_endpoint {
	struct list in_socket;
	union address address; /* with the socket's port */
	struct rdma_cm_id *id;
	struct ibv_cq *cq;
	struct ibv_mr *mr; /* a buffer for each receive, then for each send */
	uint32_t receive_count, send_count;
	uint64_t read, received, posted, completed;
	uint32_t lengths[]; /* of the received datagrams */
};

struct destination {
	struct table_node by_address;
	struct list by_use;
	union address address;
	struct ud_endpoint *endpoint; /* NULL if only UDP can reach it */
	struct rdma_cm_id *resolver;  /* while its route is being found */
	struct ibv_ah *ah;
	uint32_t mtu;
	uint32_t qpn; /* 0 until the peer has sent it */
	uint64_t used_ns, confirmed_ns;
};

struct datagrams {
	struct list endpoints;
	struct table by_address;
	struct list by_use; /* the destinations, latest last */
	bool has_udp;	    /* the UDP socket may be readable; else the service waits for it */
};

/* datagram.c. Turn the socket into a datagram socket, and return its descriptor. */
int datagrams_open(struct rsocket *socket);

/* endpoint.c */
/* Find or create the endpoint at the IP address of @local. NULL if it has no RDMA device. */
struct ud_endpoint *ud_endpoint_at(struct rsocket *socket, const union address *local);
void ud_endpoint_destroy(struct ud_endpoint *endpoint);
/* Returns whether there were completions. */
bool ud_endpoint_progress(struct ud_endpoint *endpoint);
/* These two are for a destination that has an address handle. */
bool ud_endpoint_fits(const struct destination *to, size_t size);
int ud_endpoint_send(const struct destination *to, struct cursor *data);
/* Return the oldest datagram without removing it. Returns false if there is none. */
bool ud_endpoint_peek(struct ud_endpoint *endpoint, union address *source, struct iovec *payload);
void ud_endpoint_drop(struct ud_endpoint *endpoint);

static inline bool ud_endpoint_is_full(const struct ud_endpoint *endpoint)
{
	return endpoint->posted - endpoint->completed == endpoint->send_count;
}

/* destination.c */
/* Find or create a destination. Returns NULL if there are too many; UDP is used then. */
struct destination *destination_at(struct rsocket *socket, const union address *address);
void destination_destroy(struct datagrams *datagrams, struct destination *destination);
void destination_take_event(struct rsocket *socket, const struct rdma_cm_event *event);
