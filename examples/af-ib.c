/*
 * InfiniBand's own addresses, a GID and a service id, in each port space. On RoCE a GID is an IP
 * address. Both ends are in this process.
 */
#include <arpa/inet.h>
#include <inttypes.h>
#include <rdma/ib.h>

#include "example.h"

static void meet(struct rdma_event_channel *channel, struct sockaddr_ib address, const char *name,
		 enum rdma_port_space space)
{
	struct rdma_cm_id *listener, *client, *server;
	const struct sockaddr_ib *bound;

	/* The mask covers the space and not the port, so a free port is chosen. */
	address.sib_sid = htobe64((uint64_t)space << 16);
	address.sib_sid_mask = htobe64(RDMA_IB_IP_PS_MASK);
	must(!rdma_create_id(channel, &listener, NULL, space), "rdma_create_id");
	must(!rdma_bind_addr(listener, (struct sockaddr *)&address) && !rdma_listen(listener, 1),
	     "listening");

	client = open_towards(channel, listener);
	must(!rdma_connect(client, NULL), "rdma_connect");
	server = expect(channel, RDMA_CM_EVENT_CONNECT_REQUEST).id;
	must(!rdma_create_qp(server, NULL, SMALL_QP(server->qp_type)), "rdma_create_qp");
	must(!rdma_accept(server, NULL), "rdma_accept");

	/* With datagrams there is no connection, and only the client hears of the outcome. */
	expect(channel, RDMA_CM_EVENT_ESTABLISHED);
	if (server->qp_type != IBV_QPT_UD)
		expect(channel, RDMA_CM_EVENT_ESTABLISHED);
	bound = (const struct sockaddr_ib *)rdma_get_local_addr(listener);
	printf("%s: reached service %#" PRIx64 "\n", name, be64toh(bound->sib_sid));

	rdma_destroy_ep(client);
	rdma_destroy_ep(server);
	rdma_destroy_id(listener);
}

int main(int argc, char **argv)
{
	struct sockaddr_ib address = { .sib_family = AF_IB, .sib_pkey = 0xffff };
	struct rdma_event_channel *channel = rdma_create_event_channel();

	if (argc != 2 || inet_pton(AF_INET6, argv[1], &address.sib_addr) != 1)
		errx(EXIT_FAILURE, "usage: af-ib OWN_GID, such as ::ffff:127.0.0.1");
	must(channel != NULL, "rdma_create_event_channel");
	meet(channel, address, "RDMA_PS_TCP", RDMA_PS_TCP);
	meet(channel, address, "RDMA_PS_UDP", RDMA_PS_UDP);
	meet(channel, address, "RDMA_PS_IB", RDMA_PS_IB);
	rdma_destroy_event_channel(channel);
	return 0;
}
