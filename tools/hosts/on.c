/* urcm on: executes a command on another host of urcm hosts. */
#include <arpa/inet.h>
#include <errno.h>
#include <error.h>
#include <net/if.h>
#include <unistd.h>

#include "../command.h"
#include "base/items.h"
#include "host.h"

struct arguments {
	bool wants_shell;
	unsigned host, network;
	char **command;
};

/* Returns false if @text is neither the name nor the IPv4 address of a host. */
static bool read_host(struct arguments *arguments, const char *text)
{
	uint8_t bytes[sizeof(struct in_addr)], networks = 0;

	if (inet_pton(AF_INET, text, bytes) == 1) {
		arguments->host = bytes[3];
		arguments->network = bytes[2];
		return bytes[0] == 10 && bytes[1] == 77 && arguments->host;
	}
	if (!host_read_name(&text, &arguments->host, &networks))
		return false;
	arguments->network = __builtin_ctz(networks);
	return item_is_last(text);
}

static void require_network(unsigned network)
{
	g_autofree char *interface = g_strdup_printf("eth%u", network);

	if (network && !if_nametoindex(interface))
		error(EXIT_FAILED, 0, "the hosts have no network %s", interface);
}

static error_t parse_option(int key, char *text, struct argp_state *state)
{
	struct arguments *arguments = state->input;

	if (key == 's' || key == 'x') {
		arguments->wants_shell = true;
	} else if (key == ARGP_KEY_ARG && state->arg_num == 0) {
		if (!read_host(arguments, text))
			argp_error(state, "'%s' is not a host; they are host1, host2 and so on",
				   text);
	} else if (key == ARGP_KEY_ARG) {
		arguments->command = &state->argv[state->next - 1];
		state->next = state->argc;
	} else if (key == ARGP_KEY_END && !arguments->command) {
		argp_error(state, "needs a host and a command");
	} else {
		return ARGP_ERR_UNKNOWN;
	}
	return 0;
}

/*
 * A remote shell is given a command line. MPI's launchers have a space or a quote in its first
 * word.
 */
static bool is_for_shell(const char *first_word)
{
	g_autofree char *program = g_find_program_in_path(first_word);

	return !program && strpbrk(first_word, " \t\n\"';");
}

int on_main(int argc, char **argv)
{
	static const struct argp_option options[] = {
		{ "shell", 's', NULL, 0, "Join the words and give them to sh, as ssh does" },
		/* Launchers give ssh this option, which turns X11 forwarding off. */
		{ NULL, 'x', NULL, OPTION_HIDDEN },
		{ 0 }
	};
	static const struct argp argp = { options, parse_option, "HOST COMMAND [ARGUMENT...]",
					  "Under urcm hosts, run a command on one of the hosts."
					  "\vThe command keeps the process id, the environment, "
					  "the working directory and the "
					  "open files. A COMMAND that is not a program, and has a "
					  "space, a quote or a semicolon, "
					  "implies --shell." };
	struct arguments arguments = { 0 };
	int failure;

	parse_arguments(&argp, argc, argv, &arguments);
	host_require(arguments.host, EXIT_FAILED);
	host_enter(arguments.host);
	require_network(arguments.network);
	if (arguments.wants_shell || is_for_shell(arguments.command[0]))
		execl("/bin/sh", "sh", "-c", g_strjoinv(" ", arguments.command), NULL);
	else
		execvp(arguments.command[0], arguments.command);
	failure = errno;
	error(0, failure, "cannot run '%s'", arguments.command[0]);
	return failure == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN;
}
