/* The urcm command: finding the subcommand. */
#include <errno.h>
#include <error.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "command.h"

static const struct command {
	const char *name;
	int (*main)(int argc, char **argv);
} commands[] = {
	{ "run", run_main },	   { "hosts", hosts_main }, { "on", on_main },
	{ "ls", ls_main },	   { "ping", ping_main },   { "doctor", doctor_main },
	{ "inject", inject_main },
};

static error_t find_command(int key, char *text, struct argp_state *state)
{
	const struct command **found = state->input;

	if (key == ARGP_KEY_NO_ARGS)
		argp_state_help(state, stderr,
				(ARGP_HELP_STD_HELP & ~ARGP_HELP_EXIT_OK) | ARGP_HELP_EXIT_ERR);
	if (key != ARGP_KEY_ARG)
		return ARGP_ERR_UNKNOWN;
	for (size_t i = 0; i < G_N_ELEMENTS(commands); i++)
		if (strcmp(text, commands[i].name) == 0)
			*found = &commands[i];
	if (!*found)
		argp_error(state,
			   "unknown command '%s'; it is run, hosts, on, ls, ping, doctor or inject",
			   text);
	state->next = state->argc;
	return 0;
}

static void check_output(void)
{
	if (!fflush(stdout) && !ferror(stdout))
		return;
	error(0, errno, "cannot write the output");
	_exit(EXIT_FAILURE);
}

/*
 * Put placeholders in closed standard streams, or a file that we open could become standard error
 * and get our messages. Reads and writes of them fail, and the program that we execute finds them
 * closed.
 */
static void fill_closed_streams(void)
{
	int fd;

	do
		fd = open("/", O_PATH | O_CLOEXEC);
	while (fd >= 0 && fd <= STDERR_FILENO);
	if (fd >= 0)
		close(fd);
}

int main(int argc, char **argv)
{
	static const struct argp argp = {
		NULL, find_command, "COMMAND [ARGUMENT...]",
		"RDMA programs on any Linux machine, with or without the hardware.\n\n"
		"  run PROGRAM...        run an unmodified RDMA program on urcm\n"
		"  hosts N COMMAND...    run a command in a private cluster of N hosts\n"
		"  on HOST COMMAND...    in such a cluster, run a command on another host\n"
		"  ls                    list listeners and connections\n"
		"  ping ADDRESS          time a connection to 'urcm ping --server'\n"
		"  doctor [ADDRESS]      find out what would stop RDMA from working here\n"
		"  inject TARGET FAULT   make a device, a QP, a host or a network fail"
		"\vEach command has a --help of its own. See also urcm(1) and urcm(7)."
	};
	static char name[sizeof("urcm doctor")];
	const struct command *command = NULL;

	fill_closed_streams();
	atexit(check_output);
	argv[0] = program_invocation_name = program_invocation_short_name;
	parse_arguments(&argp, argc, argv, &command);
	snprintf(name, sizeof(name), "urcm %s", command->name);
	argv[1] = name;
	return command->main(argc - 1, &argv[1]);
}
