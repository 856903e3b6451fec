/* The end that pings. */
#include <stdarg.h>
#include <stdio.h>

#include "base/clock.h"
#include "echo.h"

struct client {
	struct event_base *base;
	const struct ping_terms *terms;
	bool is_quiet;
	struct echo_end end;
	struct event *deadline, *pause;
	const char *awaited;
	uint64_t start_ns;
	struct echo_outcome outcome;
};

__attribute__((format(printf, 2, 3))) static void fail(struct client *client, const char *text, ...)
{
	va_list arguments;

	va_start(arguments, text);
	vsnprintf(client->outcome.failure, sizeof(client->outcome.failure), text, arguments);
	va_end(arguments);
	event_base_loopbreak(client->base);
}

static void start_timer(struct event *timer, double seconds)
{
	evtimer_add(timer, (struct timeval[]){ clock_timeval((uint64_t)(seconds * NS_PER_S)) });
}

static void begin_waiting(struct client *client, const char *awaited)
{
	client->awaited = awaited;
	client->start_ns = clock_now_ns();
	start_timer(client->deadline, client->terms->timeout_s);
}

static double end_waiting(struct client *client)
{
	double us = (double)(clock_now_ns() - client->start_ns) / NS_PER_US;

	evtimer_del(client->deadline);
	return us;
}

static void give_up(evutil_socket_t fd, short what, void *argument)
{
	struct client *client = argument;

	fail(client, "No %s came within %g s. The server may be stopped, or UDP port 4791 blocked.",
	     client->awaited, client->terms->timeout_s);
}

static uint8_t *text_of(const struct client *client)
{
	return &client->end.bytes[client->end.size];
}

static void send_ping(evutil_socket_t fd, short what, void *argument)
{
	struct client *client = argument;

	for (uint32_t i = 0; i < client->end.size; i++)
		text_of(client)[i] = i % 251 + client->outcome.count + 1;
	begin_waiting(client, "echo");
	if (!echo_send(&client->end, text_of(client)))
		fail(client, "Cannot send: %s.", strerror(errno));
}

static void go_on(struct client *client, double pause_s)
{
	if (client->outcome.count < client->terms->count)
		start_timer(client->pause, pause_s);
	else
		event_base_loopbreak(client->base);
}

static void count_echo(struct client *client, double us)
{
	struct echo_outcome *outcome = &client->outcome;

	outcome->least_us = outcome->count++ ? MIN(outcome->least_us, us) : us;
	outcome->most_us = MAX(outcome->most_us, us);
	outcome->total_us += us;
	if (!client->is_quiet)
		printf("%u bytes: round trip %u in %.1f us\n", client->end.size, outcome->count,
		       us);
	go_on(client, client->terms->interval_s);
}

static void take_echo(struct ibv_cq *cq, void *argument)
{
	struct client *client = argument;
	struct echo_end *end = &client->end;
	struct ibv_wc wc;
	double us;

	/* If the handshake has failed, its event has more to say than a flushed receive. */
	if (ibv_poll_cq(cq, 1, &wc) <= 0 || client->outcome.connect_us == 0)
		return;
	us = end_waiting(client);
	if (wc.status)
		fail(client, "The connection has failed: %s.", ibv_wc_status_str(wc.status));
	else if (wc.byte_len != end->size || memcmp(end->bytes, text_of(client), end->size) != 0)
		fail(client, "The echo differs from what was sent.");
	else if (!echo_expect(end))
		fail(client, "Cannot receive: %s.", strerror(errno));
	else
		count_echo(client, us);
}

static int timeout_ms(const struct client *client)
{
	return (int)(client->terms->timeout_s * 1000);
}

static bool request(struct client *client)
{
	struct echo_hello hello = { ECHO_MARK, htobe32(client->end.size) };
	struct rdma_conn_param param = { &hello, sizeof(hello), .retry_count = 7 };

	if (!echo_equip(&client->end, client->base, take_echo, client))
		return false;
	begin_waiting(client, "answer to the request");
	return !rdma_connect(client->end.id, &param);
}

static void take_event(struct rdma_cm_event *event, void *argument)
{
	struct client *client = argument;
	char text[URCM_SENTENCE_SIZE];

	if (event->event == RDMA_CM_EVENT_ADDR_RESOLVED) {
		if (rdma_resolve_route(event->id, timeout_ms(client)))
			fail(client, "Cannot resolve the route: %s.", strerror(errno));
	} else if (event->event == RDMA_CM_EVENT_ROUTE_RESOLVED) {
		if (!request(client))
			fail(client, "Cannot connect: %s. Try 'urcm doctor'.", strerror(errno));
	} else if (event->event == RDMA_CM_EVENT_ESTABLISHED) {
		client->outcome.connect_us = end_waiting(client);
		if (!client->is_quiet)
			printf("connected to %s on %s in %.1f us\n",
			       address_text(rdma_get_peer_addr(event->id)).text,
			       event->id->verbs->device->name, client->outcome.connect_us);
		go_on(client, 0);
	} else {
		client->outcome.status = event->status;
		fail(client, "%s", urcm_describe_event(event, text, sizeof(text)));
	}
}

struct echo_outcome echo_ping(struct event_base *base, union address *address,
			      const struct ping_terms *terms, bool is_quiet)
{
	struct client client = { base, terms, is_quiet, { .size = terms->size } };
	struct rdma_event_channel *channel = rdma_create_event_channel();
	struct urcm_attachment *events =
		channel ? urcm_attach_event_channel(base, channel, take_event, &client) : NULL;

	if (events && (client.deadline = evtimer_new(base, give_up, &client)) &&
	    (client.pause = evtimer_new(base, send_ping, &client)) &&
	    !rdma_create_id(channel, &client.end.id, NULL, RDMA_PS_TCP) &&
	    !rdma_resolve_addr(client.end.id, NULL, &address->any, timeout_ms(&client)))
		event_base_dispatch(base);
	else
		fail(&client, "Cannot reach %s: %s. Try 'urcm doctor'.",
		     address_text(&address->any).text, strerror(errno));

	if (client.pause)
		event_free(client.pause);
	if (client.deadline)
		event_free(client.deadline);
	echo_dismantle(&client.end);
	urcm_detach(events);
	rdma_destroy_event_channel(channel);
	return client.outcome;
}
