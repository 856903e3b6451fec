/*
 * InfiniBand's own addresses, a GID and a service id, in each port space. On an InfiniBand port the
 * GID is the port's, which ibv_devinfo -v shows. On RoCE it is an IP address.
 *
 *   af-ib OWN_GID                   both ends, in this process
 *   af-ib OWN_GID PORT listen       the server
 *   af-ib SERVER_GID PORT connect   the client
 */
#include <arpa/inet.h>
#include <inttypes.h>
#include <rdma/ib.h>
#include <string.h>

#include "example.h"

enum { SPACE_COUNT = 3 };

static const struct space {
	const char *name;
	enum rdma_port_space number;
} spaces[SPACE_COUNT] = {
	{ "RDMA_PS_TCP", RDMA_PS_TCP },
	{ "RDMA_PS_UDP", RDMA_PS_UDP },
	{ "RDMA_PS_IB", RDMA_PS_IB },
};

/* For port 0 the mask covers only the space, so that a free port is chosen. */
static struct sockaddr_ib service(struct ib_addr gid, const struct space *space, uint16_t port)
{
	return (struct sockaddr_ib){ .sib_family = AF_IB,
				     .sib_pkey = 0xffff,
				     .sib_addr = gid,
				     .sib_sid = htobe64((uint64_t)space->number << 16 | port),
				     .sib_sid_mask =
					     htobe64(port ? UINT64_MAX : RDMA_IB_IP_PS_MASK) };
}

static struct rdma_event_channel *open_channel(void)
{
	struct rdma_event_channel *channel = rdma_create_event_channel();

	must(channel != NULL, "rdma_create_event_channel");
	return channel;
}

static void close_with_channel(struct rdma_cm_id *id)
{
	struct rdma_event_channel *channel = id->channel;

	rdma_destroy_ep(id);
	rdma_destroy_event_channel(channel);
}

static struct rdma_cm_id *listen_at(struct sockaddr_ib address, const struct space *space)
{
	struct rdma_cm_id *id;

	must(!rdma_create_id(open_channel(), &id, NULL, space->number), "rdma_create_id");
	must(!rdma_bind_addr(id, (struct sockaddr *)&address) && !rdma_listen(id, 1), "listening");
	return id;
}

static struct rdma_cm_id *accept_next(struct rdma_cm_id *listener)
{
	struct rdma_cm_id *id = expect(listener->channel, RDMA_CM_EVENT_CONNECT_REQUEST).id;

	must(!rdma_create_qp(id, NULL, SMALL_QP(id->qp_type)), "rdma_create_qp");
	must(!rdma_accept(id, NULL), "rdma_accept");
	return id;
}

/* With datagrams there is no connection, and only the client hears of the outcome. */
static void finish_serving(struct rdma_cm_id *listener, struct rdma_cm_id *id)
{
	if (id->qp_type != IBV_QPT_UD)
		expect(id->channel, RDMA_CM_EVENT_ESTABLISHED);
	rdma_destroy_ep(id);
	close_with_channel(listener);
}

static struct rdma_cm_id *start_connecting(struct sockaddr *address, const struct space *space)
{
	struct rdma_cm_id *id = open_to(open_channel(), space->number, address);

	must(!rdma_connect(id, NULL), "rdma_connect");
	return id;
}

static void finish_connecting(struct rdma_cm_id *id, const struct space *space)
{
	const struct sockaddr_ib *peer = (const struct sockaddr_ib *)rdma_get_peer_addr(id);

	expect(id->channel, RDMA_CM_EVENT_ESTABLISHED);
	printf("%s: reached service %#" PRIx64 " at LID %u\n", space->name, be64toh(peer->sib_sid),
	       be16toh(id->route.path_rec->dlid));
	close_with_channel(id);
}

static void be_both(struct ib_addr gid)
{
	for (const struct space *space = spaces; space < spaces + SPACE_COUNT; space++) {
		struct rdma_cm_id *listener = listen_at(service(gid, space, 0), space);
		struct rdma_cm_id *client = start_connecting(rdma_get_local_addr(listener), space);
		struct rdma_cm_id *server = accept_next(listener);

		finish_connecting(client, space);
		finish_serving(listener, server);
	}
}

static void be_server(struct ib_addr gid, uint16_t port)
{
	struct rdma_cm_id *listeners[SPACE_COUNT];

	for (int i = 0; i < SPACE_COUNT; i++)
		listeners[i] = listen_at(service(gid, &spaces[i], port), &spaces[i]);
	puts("listening");
	fflush(stdout);
	for (int i = 0; i < SPACE_COUNT; i++)
		finish_serving(listeners[i], accept_next(listeners[i]));
}

static void be_client(struct ib_addr gid, uint16_t port)
{
	for (const struct space *space = spaces; space < spaces + SPACE_COUNT; space++) {
		struct sockaddr_ib address = service(gid, space, port);

		finish_connecting(start_connecting((struct sockaddr *)&address, space), space);
	}
}

/* Returns 0 for anything but a port. */
static uint16_t read_port(const char *text)
{
	char *end;
	unsigned long port = strtoul(text, &end, 10);

	return *end || port > UINT16_MAX ? 0 : port;
}

int main(int argc, char **argv)
{
	struct ib_addr gid;
	bool has_gid = argc > 1 && inet_pton(AF_INET6, argv[1], &gid) == 1;
	uint16_t port = has_gid && argc == 4 ? read_port(argv[2]) : 0;

	if (has_gid && argc == 2)
		be_both(gid);
	else if (port && strcmp(argv[3], "listen") == 0)
		be_server(gid, port);
	else if (port && strcmp(argv[3], "connect") == 0)
		be_client(gid, port);
	else
		errx(EXIT_FAILURE, "usage: af-ib GID [PORT listen|connect], with a GID such as "
				   "::ffff:127.0.0.1");
	return 0;
}
