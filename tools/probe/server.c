/* The ping server, on libevent. */
#include <error.h>
#include <event2/event.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "echo.h"

enum { MAX_CLIENTS = 256 };

struct client {
	struct echo_end end;
	struct urcm_attachment *receives;
};

static struct {
	struct event_base *base;
	struct rdma_event_channel *channel;
	struct rdma_cm_id *listener;
	unsigned clients;
} server;

/* The client waits for each echo, so the receive buffer can be sent back without a copy. */
static void send_echo(struct ibv_cq *cq, void *argument)
{
	struct echo_end *end = argument;
	struct ibv_wc wc;

	while (ibv_poll_cq(cq, 1, &wc) > 0)
		if (wc.status || !echo_post_recv(end) || !echo_send(end, end->bytes))
			rdma_disconnect(end->id);
}

static void drop_client(struct client *client)
{
	urcm_detach(client->receives);
	echo_destroy(&client->end);
	free(client);
	server.clients--;
}

/* Returns the message size, or 0 if the request is not from a ping client. */
static uint32_t requested_size(const struct rdma_conn_param *request)
{
	struct echo_hello hello;

	if (request->private_data_len < sizeof(hello))
		return 0;
	memcpy(&hello, request->private_data, sizeof(hello));
	return memcmp(hello.mark, ECHO_MARK, sizeof(hello.mark)) == 0 ? be32toh(hello.size) : 0;
}

/* To reject a request it is enough to destroy the request's id. */
static void accept_client(const struct rdma_cm_event *request)
{
	uint32_t size = requested_size(&request->param.conn);
	bool is_welcome = size && size <= PING_MAX_SIZE && server.clients < MAX_CLIENTS;
	struct client *client = is_welcome ? malloc(sizeof(*client)) : NULL;
	struct rdma_cm_id *id = request->id;

	if (!client) {
		rdma_destroy_id(id);
		return;
	}
	*client = (struct client){ { .id = id, .size = size } };
	id->context = client;
	server.clients++;
	if (echo_create_qp(&client->end))
		client->receives = urcm_attach_comp_channel(server.base, id->recv_cq_channel,
							    send_echo, &client->end);
	if (!client->receives || rdma_accept(id, NULL))
		drop_client(client);
}

static void on_cm_event(struct rdma_cm_event *event, void *unused)
{
	char text[URCM_SENTENCE_SIZE];

	puts(urcm_describe_event(event, text, sizeof(text)));
	if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST)
		accept_client(event);
	else if (event->event != RDMA_CM_EVENT_ESTABLISHED && event->id->context)
		drop_client(event->id->context);
}

/* The IPv6 wildcard serves IPv4 clients too, but the kernel may have no IPv6 at all. */
static const char *wildcard_host(void)
{
	int fd = socket(AF_INET6, SOCK_DGRAM | SOCK_CLOEXEC, 0);

	if (fd < 0)
		return "0.0.0.0";
	close(fd);
	return "::";
}

static bool start_listening(union address *address)
{
	server.channel = rdma_create_event_channel();
	return server.channel &&
	       !rdma_create_id(server.channel, &server.listener, NULL, RDMA_PS_TCP) &&
	       !rdma_set_option(server.listener, RDMA_OPTION_ID, RDMA_OPTION_ID_AFONLY,
				&(int){ address->any.sa_family == AF_INET }, sizeof(int)) &&
	       !rdma_bind_addr(server.listener, &address->any) &&
	       !rdma_listen(server.listener, 0) &&
	       urcm_attach_event_channel(server.base, server.channel, on_cm_event, NULL);
}

int serve(const struct ping_options *options)
{
	union address address =
		echo_resolve_or_exit(options->host ?: wildcard_host(), options->port);

	server.base = event_base_new();
	if (!server.base)
		error(EXIT_FAILURE, errno, "cannot start an event loop");
	if (!start_listening(&address))
		error(EXIT_FAILURE, 0,
		      "cannot listen on %s: %s; try another --port, or 'urcm ls' and 'urcm doctor'",
		      address_text(&address.any).text, strerror(errno));
	printf("listening on %s\n", address_text(rdma_get_local_addr(server.listener)).text);
	event_base_dispatch(server.base);
	return EXIT_FAILURE;
}
