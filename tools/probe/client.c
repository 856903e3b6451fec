/* The ping client. */
#include <stdarg.h>
#include <stdio.h>

#include "base/clock.h"
#include "echo.h"

struct client {
	struct event_base *base;
	const struct ping_options *options;
	bool is_quiet;
	struct echo_end end;
	struct event *deadline, *pause;
	const char *awaited;
	uint64_t start_ns;
	struct echo_result result;
};

__attribute__((format(printf, 2, 3))) static void fail(struct client *client, const char *text, ...)
{
	va_list arguments;

	va_start(arguments, text);
	vsnprintf(client->result.failure, sizeof(client->result.failure), text, arguments);
	va_end(arguments);
	event_base_loopbreak(client->base);
}

/* The quiet client is the doctor itself. */
static const char *doctor_hint(const struct client *client)
{
	return client->is_quiet ? "" : " Try 'urcm doctor'.";
}

static void start_timer(struct event *timer, double seconds)
{
	evtimer_add(timer, (struct timeval[]){ clock_timeval((uint64_t)(seconds * NS_PER_S)) });
}

static void begin_waiting(struct client *client, const char *awaited)
{
	client->awaited = awaited;
	client->start_ns = clock_now_ns();
	start_timer(client->deadline, client->options->timeout_s);
}

static double end_waiting(struct client *client)
{
	double us = (double)(clock_now_ns() - client->start_ns) / NS_PER_US;

	evtimer_del(client->deadline);
	return us;
}

static void on_timeout(evutil_socket_t fd, short what, void *argument)
{
	struct client *client = argument;

	fail(client, "No %s came within %g s. The server may be stopped, or UDP port 4791 blocked.",
	     client->awaited, client->options->timeout_s);
}

static uint8_t *send_buffer(const struct client *client)
{
	return &client->end.bytes[client->end.size];
}

static void send_ping(evutil_socket_t fd, short what, void *argument)
{
	struct client *client = argument;

	for (uint32_t i = 0; i < client->end.size; i++)
		send_buffer(client)[i] = i % 251 + client->result.count + 1;
	begin_waiting(client, "echo");
	if (!echo_send(&client->end, send_buffer(client)))
		fail(client, "Cannot send: %s.", strerror(errno));
}

static void schedule_next_ping(struct client *client, double pause_s)
{
	if (client->result.count < client->options->count)
		start_timer(client->pause, pause_s);
	else
		event_base_loopbreak(client->base);
}

static void count_echo(struct client *client, double us)
{
	struct echo_result *result = &client->result;

	result->least_us = result->count++ ? MIN(result->least_us, us) : us;
	result->most_us = MAX(result->most_us, us);
	result->total_us += us;
	if (!client->is_quiet)
		printf("%u bytes: round trip %u in %.1f us\n", client->end.size, result->count, us);
	schedule_next_ping(client, client->options->interval_s);
}

static void on_receive(struct ibv_cq *cq, void *argument)
{
	struct client *client = argument;
	struct echo_end *end = &client->end;
	struct ibv_wc wc;
	double us;

	/* If the handshake has failed, ignore the flushed receive: the CM event says why. */
	if (ibv_poll_cq(cq, 1, &wc) <= 0 || client->result.connect_us == 0)
		return;
	us = end_waiting(client);
	if (wc.status)
		fail(client, "The connection has failed: %s.", ibv_wc_status_str(wc.status));
	else if (wc.byte_len != end->size ||
		 memcmp(end->bytes, send_buffer(client), end->size) != 0)
		fail(client, "The echo differs from what was sent.");
	else if (!echo_post_recv(end))
		fail(client, "Cannot receive: %s.", strerror(errno));
	else
		count_echo(client, us);
}

static int timeout_ms(const struct client *client)
{
	return (int)(client->options->timeout_s * 1000);
}

static bool request(struct client *client)
{
	struct echo_hello hello = { ECHO_MARK, htobe32(client->end.size) };
	struct rdma_conn_param param = { &hello, sizeof(hello), .retry_count = 7 };

	if (!echo_create_qp(&client->end, client->base, on_receive, client))
		return false;
	begin_waiting(client, "answer to the request");
	return !rdma_connect(client->end.id, &param);
}

static void on_cm_event(struct rdma_cm_event *event, void *argument)
{
	struct client *client = argument;
	char text[URCM_SENTENCE_SIZE];

	if (event->event == RDMA_CM_EVENT_ADDR_RESOLVED) {
		if (rdma_resolve_route(event->id, timeout_ms(client)))
			fail(client, "Cannot resolve the route: %s.", strerror(errno));
	} else if (event->event == RDMA_CM_EVENT_ROUTE_RESOLVED) {
		if (!request(client))
			fail(client, "Cannot connect: %s.%s", strerror(errno), doctor_hint(client));
	} else if (event->event == RDMA_CM_EVENT_ESTABLISHED) {
		client->result.connect_us = end_waiting(client);
		if (!client->is_quiet)
			printf("connected to %s on %s in %.1f us\n",
			       address_text(rdma_get_peer_addr(event->id)).text,
			       event->id->verbs->device->name, client->result.connect_us);
		schedule_next_ping(client, 0);
	} else {
		client->result.status = event->status;
		fail(client, "%s", urcm_describe_event(event, text, sizeof(text)));
	}
}

struct echo_result echo_ping(struct event_base *base, union address *address,
			     const struct ping_options *options, bool is_quiet)
{
	struct client client = { base, options, is_quiet, { .size = options->size } };
	struct rdma_event_channel *channel = rdma_create_event_channel();
	struct urcm_attachment *events =
		channel ? urcm_attach_event_channel(base, channel, on_cm_event, &client) : NULL;

	if (events && (client.deadline = evtimer_new(base, on_timeout, &client)) &&
	    (client.pause = evtimer_new(base, send_ping, &client)) &&
	    !rdma_create_id(channel, &client.end.id, NULL, RDMA_PS_TCP) &&
	    !rdma_resolve_addr(client.end.id, NULL, &address->any, timeout_ms(&client)))
		event_base_dispatch(base);
	else
		fail(&client, "Cannot reach %s: %s.%s", address_text(&address->any).text,
		     strerror(errno), doctor_hint(&client));

	if (client.pause)
		event_free(client.pause);
	if (client.deadline)
		event_free(client.deadline);
	echo_destroy(&client.end);
	urcm_detach(events);
	rdma_destroy_event_channel(channel);
	return client.result;
}
