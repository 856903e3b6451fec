/* urcm ping: parses the arguments. The probe module does the rest. */
#include <stdlib.h>

#include "library.h"

struct arguments {
	bool is_server;
	struct ping_options ping;
};

static double parse_number(struct argp_state *state, const char *option, const char *text,
			   double min, double max)
{
	char *rest;
	double number = strtod(text, &rest);

	if (rest == text || *rest || !(number >= min && number <= max))
		argp_error(state, "%s is a number from %.10g to %.10g, not '%s'", option, min, max,
			   text);
	return number;
}

static error_t parse_option(int key, char *text, struct argp_state *state)
{
	struct arguments *arguments = state->input;
	struct ping_options *ping = &arguments->ping;

	if (key == 's')
		arguments->is_server = true;
	else if (key == 'p')
		ping->port = parse_count(state, "--port", text, 0, UINT16_MAX);
	else if (key == 'c')
		ping->count = parse_count(state, "--count", text, 0, UINT32_MAX);
	else if (key == 'b')
		ping->size = parse_count(state, "--bytes", text, 1, PING_MAX_SIZE);
	else if (key == 'i')
		ping->interval_s = parse_number(state, "--interval", text, 0, 3600);
	else if (key == 't')
		ping->timeout_s = parse_number(state, "--timeout", text, 0.001, 3600);
	else if (key == ARGP_KEY_ARG && !ping->host)
		ping->host = text;
	else if (key == ARGP_KEY_END && !ping->host && !arguments->is_server)
		argp_error(state, "needs the address of a server, or --server to be one");
	else
		return ARGP_ERR_UNKNOWN;
	return 0;
}

int ping_main(int argc, char **argv)
{
	static const struct argp_option options[] = {
		{ "server", 's', NULL, 0, "Answer pings, at ADDRESS or at every address" },
		{ "port", 'p', "N", 0, "The server's port (7475)" },
		{ "count", 'c', "N", 0, "How many round trips to make (5)" },
		{ "bytes", 'b', "N", 0, "The size of a message (64)" },
		{ "interval", 'i', "SECONDS", 0, "The pause after a round trip (0.2)" },
		{ "timeout", 't', "SECONDS", 0, "How long to wait for each answer (5)" },
		{ 0 }
	};
	static const struct argp_child children[] = { { &device_argp }, { 0 } };
	static const struct argp argp = { options, parse_option, "ADDRESS\n--server [ADDRESS]",
					  "Time an RDMA connection, and round trips on it.",
					  children };
	struct arguments arguments = {
		.ping = { .port = 7475, .count = 5, .size = 64, .interval_s = 0.2, .timeout_s = 5 }
	};
	const struct probe *probe;

	parse_arguments(&argp, argc, argv, &arguments);
	probe = library_load();
	setlinebuf(stdout);
	return (arguments.is_server ? probe->serve : probe->ping)(&arguments.ping);
}
