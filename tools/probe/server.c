/* The ping server. */
#include <stdio.h>
#include <stdlib.h>

#include "echo.h"

enum { MAX_CLIENTS = 256 };

static struct {
	struct event_base *base;
	unsigned clients;
} server;

/* The client waits for each echo, so the receive buffer can be sent back without a copy. */
static void send_echo(struct ibv_cq *cq, void *end)
{
	struct ibv_wc wc;

	while (ibv_poll_cq(cq, 1, &wc) > 0)
		if (wc.status || !echo_post_recv(end) ||
		    !echo_send(end, ((struct echo_end *)end)->bytes))
			rdma_disconnect(((struct echo_end *)end)->id);
}

static void drop_client(struct echo_end *end)
{
	echo_destroy(end);
	free(end);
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
	struct echo_end *end = size && size <= PING_MAX_SIZE && server.clients < MAX_CLIENTS
				       ? malloc(sizeof(*end))
				       : NULL;

	if (!end) {
		rdma_destroy_id(request->id);
		return;
	}
	*end = (struct echo_end){ .id = request->id, .size = size };
	end->id->context = end;
	server.clients++;
	if (!echo_create_qp(end, server.base, send_echo, end) || rdma_accept(end->id, NULL))
		drop_client(end);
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

struct rdma_cm_id *echo_listen(struct event_base *base, union address *address)
{
	static struct rdma_event_channel *channel;
	static struct rdma_cm_id *listener;

	server.base = base;
	channel = rdma_create_event_channel();
	if (!channel || rdma_create_id(channel, &listener, NULL, RDMA_PS_TCP) ||
	    rdma_set_option(listener, RDMA_OPTION_ID, RDMA_OPTION_ID_AFONLY,
			    &(int){ address->any.sa_family == AF_INET }, sizeof(int)) ||
	    rdma_bind_addr(listener, &address->any) || rdma_listen(listener, 0) ||
	    !urcm_attach_event_channel(base, channel, on_cm_event, NULL))
		return NULL;
	return listener;
}
