/* The module's entry points. */
#include <error.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/util.h"
#include "examine.h"
#include "wire/mad.h"

/* Returns NULL on failure. The static pointer tells leak checkers that the base is never freed. */
static struct event_base *new_base(void)
{
	static struct event_base *volatile base;
	struct event_config *config = event_config_new();

	if (!config)
		return NULL;
	event_config_set_flag(config, EVENT_BASE_FLAG_PRECISE_TIMER);
	base = event_base_new_with_config(config);
	event_config_free(config);
	return base;
}

static struct event_base *new_base_or_exit(void)
{
	struct event_base *base = new_base();

	if (!base)
		error(EXIT_FAILURE, errno, "cannot start an event loop");
	return base;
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

static union address resolve(const struct ping_options *options)
{
	const char *host = options->host ? options->host : wildcard_host();
	union address address;
	const char *failure = echo_resolve(host, options->port, &address);

	if (failure)
		error(EXIT_FAILURE, 0, "%s: %s", host, failure);
	return address;
}

static int serve(const struct ping_options *options)
{
	union address address = resolve(options);
	struct event_base *base = new_base_or_exit();
	struct rdma_cm_id *listener = echo_listen(base, &address);

	if (!listener) {
		error(0, 0,
		      "cannot listen on %s: %s; try another --port, or 'urcm ls' and 'urcm doctor'",
		      address_text(&address.any).text, strerror(errno));
		return EXIT_FAILURE;
	}
	printf("listening on %s\n", address_text(rdma_get_local_addr(listener)).text);
	event_base_dispatch(base);
	return EXIT_FAILURE;
}

static int ping(const struct ping_options *options)
{
	union address address = resolve(options);
	struct echo_result result = echo_ping(new_base_or_exit(), &address, options, false);

	if (result.count)
		printf("%u round trip%s: least %.1f us, mean %.1f us, most %.1f us\n", result.count,
		       result.count == 1 ? "" : "s", result.least_us,
		       result.total_us / result.count, result.most_us);
	if (!*result.failure)
		return EXIT_SUCCESS;
	error(0, 0, "%s%s", result.failure,
	      result.status == REJ_INVALID_SERVICE_ID ? " Start 'urcm ping --server' there." : "");
	return EXIT_FAILURE;
}

static bool test_connection(const char *host, uint16_t port, report_fn *report)
{
	const struct ping_options options = { host, port, .count = 10, .size = 8192,
					      .timeout_s = 10 };
	union address address = resolve(&options);
	struct event_base *base = new_base();
	struct echo_result result;

	if (!base) {
		report(false, "self-test", "cannot start an event loop: %s", strerror(errno));
		return false;
	}
	result = echo_ping(base, &address, &options, true);
	if (*result.failure)
		report(false, "self-test", "%s", result.failure);
	else
		report(true, "self-test",
		       "connected to a second process at %s in %.0f us, and had %u messages echoed",
		       address_text(&address.any).text, result.connect_us, result.count);
	return !*result.failure;
}

EXPORT const struct probe probe = { serve, ping, examine, test_connection };
