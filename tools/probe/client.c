/* The ping client. Its steps return false once they have recorded a failure. */
#include <error.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "echo.h"
#include "wire/mad.h"

struct client {
	const struct ping_options *options;
	union address server;
	bool is_doctor; /* the doctor's self-test prints no progress, and no advice to run it */
	struct rdma_event_channel *channel;
	struct echo_end end;

	char failure[URCM_SENTENCE_SIZE];
	bool has_no_listener;
	double connect_us, least_us, total_us, most_us;
	uint32_t count;
};

__attribute__((format(printf, 2, 3))) static bool fail(struct client *client, const char *text, ...)
{
	va_list arguments;

	va_start(arguments, text);
	vsnprintf(client->failure, sizeof(client->failure), text, arguments);
	va_end(arguments);
	return false;
}

static double us_since(uint64_t start_ns)
{
	return (double)(clock_now_ns() - start_ns) / NS_PER_US;
}

/* Fetch the next CM event, and fail unless it is of the @expected type. -1 expects none. */
static bool take_event(struct client *client, int expected)
{
	struct rdma_cm_event *event;
	bool is_expected;

	if (rdma_get_cm_event(client->channel, &event))
		return fail(client, "Cannot get an event: %s.", strerror(errno));
	is_expected = (int)event->event == expected;
	if (!is_expected)
		urcm_describe_event(event, client->failure, sizeof(client->failure));
	client->has_no_listener = event->status == REJ_INVALID_SERVICE_ID;
	rdma_ack_cm_event(event);
	return is_expected;
}

/* Wait for a CM event, or for @other_fd. Returns the descriptor that is readable, or -1. */
static int await(const struct client *client, int other_fd, double seconds)
{
	struct pollfd fds[] = { { client->channel->fd, POLLIN }, { other_fd, POLLIN } };
	struct timespec limit = clock_timespec((uint64_t)(seconds * NS_PER_S));

	if (ppoll(fds, ARRAY_SIZE(fds), &limit, NULL) <= 0)
		return -1;
	return fds[1].revents ? other_fd : client->channel->fd;
}

static bool time_out(struct client *client, const char *awaited)
{
	return fail(client,
		    "No %s came within %g s. The server may be stopped, or UDP port 4791 blocked.",
		    awaited, client->options->timeout_s);
}

static bool connect_to_server(struct client *client)
{
	const char *hint = client->is_doctor ? "" : " Try 'urcm doctor'.";
	struct echo_hello hello = { ECHO_MARK, htobe32(client->end.size) };
	struct rdma_conn_param param = { &hello, sizeof(hello), .retry_count = 7 };
	int timeout_ms = (int)(client->options->timeout_s * 1000);
	struct echo_end *end = &client->end;
	uint64_t start_ns;

	client->channel = rdma_create_event_channel();
	if (!client->channel || rdma_create_id(client->channel, &end->id, NULL, RDMA_PS_TCP) ||
	    rdma_resolve_addr(end->id, NULL, &client->server.any, timeout_ms))
		return fail(client, "Cannot reach %s: %s.%s",
			    address_text(&client->server.any).text, strerror(errno), hint);
	if (!take_event(client, RDMA_CM_EVENT_ADDR_RESOLVED))
		return false;
	if (rdma_resolve_route(end->id, timeout_ms))
		return fail(client, "Cannot resolve the route: %s.", strerror(errno));
	if (!take_event(client, RDMA_CM_EVENT_ROUTE_RESOLVED))
		return false;
	start_ns = echo_create_qp(end) ? clock_now_ns() : 0;
	if (!start_ns || rdma_connect(end->id, &param))
		return fail(client, "Cannot connect: %s.%s", strerror(errno), hint);
	if (await(client, -1, client->options->timeout_s) < 0)
		return time_out(client, "answer to the request");
	if (!take_event(client, RDMA_CM_EVENT_ESTABLISHED))
		return false;
	client->connect_us = us_since(start_ns);
	if (!client->is_doctor)
		printf("connected to %s on %s in %.1f us\n",
		       address_text(rdma_get_peer_addr(end->id)).text, end->id->verbs->device->name,
		       client->connect_us);
	return true;
}

/* An event need not come with a completion, so this may have to wait more than once. */
static bool await_echo(struct client *client, struct ibv_wc *wc)
{
	struct ibv_comp_channel *channel = client->end.id->recv_cq_channel;
	struct ibv_cq *cq;

	do {
		int fd = await(client, channel->fd, client->options->timeout_s);

		if (fd != channel->fd)
			return fd < 0 ? time_out(client, "echo") : take_event(client, -1);
		if (ibv_get_cq_event(channel, &cq, &(void *){ NULL }))
			return fail(client, "Cannot receive: %s.", strerror(errno));
		ibv_ack_cq_events(cq, 1);
		ibv_req_notify_cq(cq, 0);
	} while (ibv_poll_cq(cq, 1, wc) <= 0);
	return !wc->status ||
	       fail(client, "The connection has failed: %s.", ibv_wc_status_str(wc->status));
}

static bool make_round_trip(struct client *client)
{
	struct echo_end *end = &client->end;
	uint8_t *message = &end->bytes[end->size];
	struct ibv_wc wc = { 0 };
	uint64_t start_ns;
	double us;

	for (uint32_t i = 0; i < end->size; i++)
		message[i] = i % 251 + client->count + 1;
	start_ns = clock_now_ns();
	if (!echo_send(end, message))
		return fail(client, "Cannot send: %s.", strerror(errno));
	if (!await_echo(client, &wc))
		return false;
	us = us_since(start_ns);
	if (wc.byte_len != end->size || memcmp(end->bytes, message, end->size) != 0)
		return fail(client, "The echo differs from what was sent.");
	if (!echo_post_recv(end))
		return fail(client, "Cannot receive: %s.", strerror(errno));
	client->least_us = client->count++ ? MIN(client->least_us, us) : us;
	client->most_us = MAX(client->most_us, us);
	client->total_us += us;
	if (!client->is_doctor)
		printf("%u bytes: round trip %u in %.1f us\n", end->size, client->count, us);
	return true;
}

static bool run(struct client *client)
{
	const struct ping_options *options = client->options;
	bool is_ok;

	client->server = echo_resolve_or_exit(options->host, options->port);
	client->end.size = options->size;
	is_ok = connect_to_server(client);
	while (is_ok && client->count < options->count) {
		if (client->count && await(client, -1, options->interval_s) >= 0)
			is_ok = take_event(client, -1);
		else
			is_ok = make_round_trip(client);
	}
	echo_destroy(&client->end);
	rdma_destroy_event_channel(client->channel);
	return is_ok;
}

int ping(const struct ping_options *options)
{
	struct client client = { options };
	bool is_ok = run(&client);

	if (client.count)
		printf("%u round trip%s: least %.1f us, mean %.1f us, most %.1f us\n", client.count,
		       client.count == 1 ? "" : "s", client.least_us,
		       client.total_us / client.count, client.most_us);
	if (!is_ok)
		error(0, 0, "%s%s", client.failure,
		      client.has_no_listener ? " Start 'urcm ping --server' there." : "");
	return is_ok ? EXIT_SUCCESS : EXIT_FAILURE;
}

bool test_connection(const char *host, uint16_t port, report_fn *report)
{
	const struct ping_options options = { host, port, .count = 10, .size = 8192,
					      .timeout_s = 10 };
	struct client client = { &options, .is_doctor = true };
	bool is_ok = run(&client);

	if (is_ok)
		report(true, "self-test",
		       "connected to a second process at %s in %.0f us, and had %u messages echoed",
		       address_text(&client.server.any).text, client.connect_us, client.count);
	else
		report(false, "self-test", "%s", client.failure);
	return is_ok;
}
