/* urcm run: executes the program with our libraries preloaded. */
#include <errno.h>
#include <error.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdlib.h>
#include <unistd.h>

#include "host/nic_list.h"
#include "inspect/capture.h"
#include "inspect/fault_plan.h"
#include "library.h"

enum { OPTION_CAPTURE = OPTION_FIRST_FREE, OPTION_NIC, OPTION_FAULT };

struct arguments {
	bool wants_sockets;
	char *nics;
	const char *capture;
	char *faults;
	char **program;
};

static void add_nics(struct arguments *arguments, const char *text, struct argp_state *state)
{
	g_autofree char *earlier = arguments->nics;
	struct nic_list list = { 0 };
	const char *item, *reason;

	arguments->nics = earlier ? g_strconcat(earlier, ",", text, NULL) : g_strdup(text);
	reason = nic_list_read(&list, arguments->nics, &item);
	if (reason)
		argp_error(state, "--nic, at '%.*s': %s", (int)strcspn(item, ","), item, reason);
	for (unsigned i = 0; i < list.count; i++)
		if (!if_nametoindex(list.entries[i].interface))
			argp_error(state, "--nic: there is no interface %s; ip link lists them",
				   list.entries[i].interface);
}

static void add_faults(struct arguments *arguments, const char *text, struct argp_state *state)
{
	const char *item, *reason = fault_plan_read(&(struct fault_plan){ 0 }, text, &item);
	g_autofree char *earlier = arguments->faults;

	if (reason)
		argp_error(state, "--fault, at '%.*s': %s", (int)strcspn(item, ","), item, reason);
	arguments->faults = earlier ? g_strconcat(earlier, ",", text, NULL) : g_strdup(text);
}

static error_t parse_option(int key, char *text, struct argp_state *state)
{
	struct arguments *arguments = state->input;

	switch (key) {
	case OPTION_SOCKETS:
		arguments->wants_sockets = true;
		return 0;
	case OPTION_NIC:
		add_nics(arguments, text, state);
		return 0;
	case OPTION_CAPTURE:
		arguments->capture = text;
		return 0;
	case OPTION_FAULT:
		add_faults(arguments, text, state);
		return 0;
	case ARGP_KEY_ARG:
		arguments->program = &state->argv[state->next - 1];
		state->next = state->argc;
		return 0;
	case ARGP_KEY_END:
		if (!arguments->program)
			argp_error(state, "needs a program to run");
		if (arguments->nics && library_choose().is_real)
			argp_error(state, "--nic works only with --device soft");
		if ((arguments->capture || arguments->faults) && library_choose().is_real)
			argp_error(state, "--capture and --fault work only with --device soft");
		return 0;
	default:
		return ARGP_ERR_UNKNOWN;
	}
}

static const char *getenv_or_empty(const char *name)
{
	const char *value = getenv(name);

	return value ? value : "";
}

static void setenv_joined(const char *name, const char *first, const char *second)
{
	g_autofree char *value = g_strconcat(first, *first && *second ? ":" : "", second, NULL);

	if (setenv(name, value, 1))
		error(EXIT_FAILED, errno, "cannot set %s", name);
}

/* Append to LD_PRELOAD, because a sanitizer's runtime that is already there has to stay first. */
static void preload(char *library)
{
	if (strpbrk(library, " :"))
		error(EXIT_FAILED, 0,
		      "cannot preload '%s'; move it to a path with no space or colon", library);
	setenv_joined("LD_PRELOAD", getenv_or_empty("LD_PRELOAD"), library);
	free(library);
}

/* Let dlopen() find our libibverbs.so. Linked programs ask for libibverbs.so.1, and are unaffected.
 */
static void set_shim_variables(void)
{
	char *shim = library_find("verbs", "libibverbs.so");

	if (!getenv("NCCL_IBVERBS_LIB"))
		setenv_joined("NCCL_IBVERBS_LIB", shim, "");
	setenv_joined("LD_LIBRARY_PATH", dirname(shim), getenv_or_empty("LD_LIBRARY_PATH"));
	free(shim);
}

/* The inherited descriptor keeps the capture open, so later child processes append to it. */
static void begin_capture(const char *path)
{
	int fd = capture_open(path);
	g_autofree char *full_path = realpath(path, NULL);

	if (fd < 0)
		error(EXIT_FAILED, 0, "cannot capture to %s: %s", path, capture_error_text(fd));
	if (!full_path || fcntl(fd, F_DUPFD, 10) < 0)
		error(EXIT_FAILED, errno, "cannot capture to %s", path);
	setenv_joined("URCM_CAPTURE", full_path, "");
}

int run_main(int argc, char **argv)
{
	static const struct argp_option options[] = {
		{ "sockets", OPTION_SOCKETS, NULL, 0,
		  "Carry the program's TCP connections over RDMA, as rsockets" },
		{ "nic", OPTION_NIC, "[NAME=]INTERFACE", 0,
		  "Make a device for INTERFACE. Repeat it for several; without it, urcm0 serves "
		  "all" },
		{ "capture", OPTION_CAPTURE, "FILE", 0,
		  "Write its packets to FILE, for Wireshark" },
		{ "fault", OPTION_FAULT, "FAULT,...", 0, "Harm its packets, as below" },
		{ 0 }
	};
	static const struct argp_child children[] = { { &device_argp }, { 0 } };
	static const struct argp argp = {
		options, parse_option, "PROGRAM [ARGUMENT...]",
		"Run an unmodified RDMA program, and all that it starts, on urcm."
		"\vFaults:\n"
		"  loss=1%, reorder=1%, duplicate=1%, delay=2ms   of each packet that it sends\n"
		"  seed=N               make the same choices again\n"
		"  drop=RTU[:N|:all]    drop the first CM message of a kind, or N, or all\n"
		"  reject=REASON[:N]    reject every connection, or the first N\n\n"
		"With URCM_LOG=debug in the environment, each state change is printed.",
		children
	};
	struct arguments arguments = { 0 };
	int failure;

	parse_arguments(&argp, argc, argv, &arguments);
	preload(library_find_chosen());
	if (library_choose().is_real) {
		preload(library_find("", "liburcm-current.so"));
	} else {
		preload(library_find("", "liburcm-paths.so"));
		set_shim_variables();
	}
	if (arguments.wants_sockets)
		preload(library_find("", "librspreload.so"));
	if (arguments.nics)
		setenv_joined("URCM_NIC", arguments.nics, "");
	free(arguments.nics);
	if (arguments.capture)
		begin_capture(arguments.capture);
	if (arguments.faults)
		setenv_joined("URCM_FAULT", arguments.faults, "");
	free(arguments.faults);
	/* By default AddressSanitizer refuses to start behind a preloaded library. */
	setenv_joined("ASAN_OPTIONS", "verify_asan_link_order=0", getenv_or_empty("ASAN_OPTIONS"));
	execvp(arguments.program[0], arguments.program);
	failure = errno;
	error(0, failure, "cannot run '%s'", arguments.program[0]);
	return failure == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN;
}
