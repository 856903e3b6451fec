/* The end that answers pings. */
#include <stdio.h>
#include <stdlib.h>

#include "echo.h"

enum { MAX_CLIENTS = 256 };

static struct {
	struct event_base *base;
	unsigned clients;
	bool is_quiet;
} server;

/* The client sends no more until it has all of the echo, so one buffer does for both. */
static void answer(struct ibv_cq *cq, void *end)
{
	struct ibv_wc wc;

	while (ibv_poll_cq(cq, 1, &wc) > 0)
		if (wc.status || !echo_expect(end) ||
		    !echo_send(end, ((struct echo_end *)end)->bytes))
			rdma_disconnect(((struct echo_end *)end)->id);
}

static void dismiss(struct echo_end *end)
{
	echo_dismantle(end);
	free(end);
	server.clients--;
}

/* 0 unless the request is that of a ping. */
static uint32_t size_asked_for(const struct rdma_conn_param *request)
{
	struct echo_hello hello;

	if (request->private_data_len < sizeof(hello))
		return 0;
	memcpy(&hello, request->private_data, sizeof(hello));
	return memcmp(hello.mark, ECHO_MARK, sizeof(hello.mark)) == 0 ? be32toh(hello.size) : 0;
}

/* Destroying the id refuses the request. */
static void admit(const struct rdma_cm_event *request)
{
	uint32_t size = size_asked_for(&request->param.conn);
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
	if (!echo_equip(end, server.base, answer, end) || rdma_accept(end->id, NULL))
		dismiss(end);
}

static void take_event(struct rdma_cm_event *event, void *unused)
{
	char text[URCM_SENTENCE_SIZE];

	if (!server.is_quiet)
		puts(urcm_describe_event(event, text, sizeof(text)));
	if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST)
		admit(event);
	else if (event->event != RDMA_CM_EVENT_ESTABLISHED && event->id->context)
		dismiss(event->id->context);
}

struct rdma_cm_id *echo_listen(struct event_base *base, union address *address, bool is_quiet)
{
	static struct rdma_event_channel *channel;
	static struct rdma_cm_id *listener;

	server.base = base;
	server.is_quiet = is_quiet;
	channel = rdma_create_event_channel();
	if (!channel || rdma_create_id(channel, &listener, NULL, RDMA_PS_TCP) ||
	    rdma_set_option(listener, RDMA_OPTION_ID, RDMA_OPTION_ID_AFONLY,
			    &(int){ address->any.sa_family == AF_INET }, sizeof(int)) ||
	    rdma_bind_addr(listener, &address->any) || rdma_listen(listener, 0) ||
	    !urcm_attach_event_channel(base, channel, take_event, NULL))
		return NULL;
	return listener;
}
