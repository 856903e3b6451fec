/* Sends each message back, for any number of clients, on one thread with libevent. */
#include <event2/event.h>
#include <signal.h>

#include "example.h"

struct client {
	struct rdma_cm_id *id;
	struct ibv_mr *mr;
	struct urcm_attachment *receives;
	char buffer[4096];
};

static int expect_message(struct client *client)
{
	return rdma_post_recv(client->id, NULL, client->buffer, sizeof(client->buffer), client->mr);
}

/* A client waits for its echo before it sends again, so one buffer is enough. */
static void on_messages(struct ibv_cq *cq, void *context)
{
	struct client *client = context;
	struct ibv_wc wc;

	while (ibv_poll_cq(client->id->send_cq, 1, &wc) > 0)
		continue;
	while (ibv_poll_cq(cq, 1, &wc) > 0)
		if (wc.status || expect_message(client) ||
		    rdma_post_send(client->id, NULL, client->buffer, wc.byte_len, client->mr, 0))
			rdma_disconnect(client->id);
}

static void dismiss(struct client *client)
{
	urcm_detach(client->receives);
	rdma_dereg_mr(client->mr);
	rdma_destroy_ep(client->id);
	free(client);
}

static void welcome(struct event_base *base, struct rdma_cm_id *id)
{
	struct client *client;

	/* This fails if the client has given up already. */
	if (rdma_create_qp(id, NULL, SMALL_QP(IBV_QPT_RC))) {
		warn("rdma_create_qp");
		rdma_destroy_id(id);
		return;
	}
	client = id->context = malloc(sizeof(*client));
	must(client != NULL, "malloc");
	client->id = id;
	client->mr = rdma_reg_msgs(id, client->buffer, sizeof(client->buffer));
	client->receives = urcm_attach_comp_channel(base, id->recv_cq_channel, on_messages, client);
	must(client->mr && client->receives && !ibv_req_notify_cq(id->recv_cq, 0) &&
		     !expect_message(client),
	     "preparing to receive");
	if (rdma_accept(id, NULL))
		dismiss(client);
}

/* The event needs no acknowledging, and its id may be destroyed here. */
static void on_event(struct rdma_cm_event *event, void *base)
{
	char text[URCM_SENTENCE_SIZE];

	puts(urcm_describe_event(event, text, sizeof(text)));
	if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST)
		welcome(base, event->id);
	else if (event->event != RDMA_CM_EVENT_ESTABLISHED && event->id->context)
		dismiss(event->id->context);
}

static void on_signal(evutil_socket_t signal, short what, void *base)
{
	event_base_loopbreak(base);
}

int main(int argc, char **argv)
{
	struct rdma_event_channel *channel;
	struct urcm_attachment *events;
	struct rdma_cm_id *listener;
	struct event_base *base;
	struct event *stop;

	if (argc != 3)
		errx(EXIT_FAILURE, "usage: echo-server ADDRESS PORT (0 for any)");
	base = event_base_new();
	channel = rdma_create_event_channel();
	events = urcm_attach_event_channel(base, channel, on_event, base);
	must(events != NULL, "attaching a channel");
	stop = evsignal_new(base, SIGTERM, on_signal, base);
	must(stop && !evsignal_add(stop, NULL), "evsignal_add");

	listener = open_endpoint(argv[1], argv[2], RAI_PASSIVE);
	must(!rdma_migrate_id(listener, channel) && !rdma_listen(listener, 0), "listening");
	setvbuf(stdout, NULL, _IOLBF, 0);
	printf("listening on %s port %u\n", argv[1], ntohs(rdma_get_src_port(listener)));
	event_base_dispatch(base);

	rdma_destroy_ep(listener);
	urcm_detach(events);
	rdma_destroy_event_channel(channel);
	event_free(stop);
	event_base_free(base);
	return 0;
}
