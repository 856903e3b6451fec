/* The module's entry points. */
#include <error.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/util.h"
#include "examine.h"
#include "wire/mad.h"

/* It lasts as long as the process. */
static struct event_base *new_base(void)
{
	static struct event_base *volatile base;
	struct event_config *config = event_config_new();

	if (!config || event_config_set_flag(config, EVENT_BASE_FLAG_PRECISE_TIMER) ||
	    !(base = event_base_new_with_config(config)))
		error(EXIT_FAILURE, errno, "cannot start an event loop");
	event_config_free(config);
	return base;
}

static union address look_up(const struct ping_terms *terms)
{
	union address address;
	const char *failure = echo_look_up(terms->host ? terms->host : "::", terms->port, &address);

	if (failure)
		error(EXIT_FAILURE, 0, "%s: %s", terms->host, failure);
	return address;
}

static int serve(const struct ping_terms *terms)
{
	union address address = look_up(terms);
	struct event_base *base = new_base();
	struct rdma_cm_id *listener = echo_listen(base, &address, false);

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

static int ping(const struct ping_terms *terms)
{
	union address address = look_up(terms);
	struct echo_outcome outcome = echo_ping(new_base(), &address, terms, false);

	if (outcome.count)
		printf("%u round trip%s: least %.1f us, mean %.1f us, most %.1f us\n",
		       outcome.count, outcome.count == 1 ? "" : "s", outcome.least_us,
		       outcome.total_us / outcome.count, outcome.most_us);
	if (!*outcome.failure)
		return EXIT_SUCCESS;
	error(0, 0, "%s%s", outcome.failure,
	      outcome.status == REJ_INVALID_SERVICE_ID ? " Start 'urcm ping --server' there." : "");
	return EXIT_FAILURE;
}

static void examine_on_new_base(const char *host, bool is_real, finding *say)
{
	examine(new_base(), host, is_real, say);
}

EXPORT const struct probe probe = { serve, ping, examine_on_new_base };
