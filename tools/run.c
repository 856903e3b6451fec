/* urcm run: becoming the program, with our libraries preloaded. */
#include <errno.h>
#include <error.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdlib.h>
#include <unistd.h>

#include "inspect/capture.h"
#include "inspect/fault_plan.h"
#include "library.h"

enum { OPTION_CAPTURE = OPTION_FIRST_FREE, OPTION_FAULT };

struct wishes {
	bool wants_sockets;
	const char *capture;
	char *faults;
	char **program;
};

static void add_faults(struct wishes *wishes, const char *text, struct argp_state *state)
{
	const char *item, *complaint = fault_plan_read(&(struct fault_plan){ 0 }, text, &item);
	g_autofree char *earlier = wishes->faults;

	if (complaint)
		argp_error(state, "--fault, at '%.*s': %s", (int)strcspn(item, ","), item,
			   complaint);
	wishes->faults = earlier ? g_strconcat(earlier, ",", text, NULL) : g_strdup(text);
}

static error_t take(int key, char *text, struct argp_state *state)
{
	struct wishes *wishes = state->input;

	switch (key) {
	case OPTION_SOCKETS:
		wishes->wants_sockets = true;
		return 0;
	case OPTION_CAPTURE:
		wishes->capture = text;
		return 0;
	case OPTION_FAULT:
		add_faults(wishes, text, state);
		return 0;
	case ARGP_KEY_ARG:
		wishes->program = &state->argv[state->next - 1];
		state->next = state->argc;
		return 0;
	case ARGP_KEY_END:
		if (!wishes->program)
			argp_error(state, "needs a program to run");
		if ((wishes->capture || wishes->faults) && library_choose().is_real)
			argp_error(state, "--capture and --fault work only with --device soft");
		return 0;
	default:
		return ARGP_ERR_UNKNOWN;
	}
}

static const char *value_of(const char *name)
{
	const char *value = getenv(name);

	return value ? value : "";
}

static void set_list(const char *name, const char *first, const char *second)
{
	g_autofree char *value = g_strconcat(first, *first && *second ? ":" : "", second, NULL);

	if (setenv(name, value, 1))
		error(EXIT_FAILED, errno, "cannot set %s", name);
}

/* It goes last: a sanitizer's runtime that is already there has to stay first. */
static void preload(char *library)
{
	if (strpbrk(library, " :"))
		error(EXIT_FAILED, 0,
		      "cannot preload '%s'; move it to a path with no space or colon", library);
	set_list("LD_PRELOAD", value_of("LD_PRELOAD"), library);
	free(library);
}

/* For programs that dlopen() libibverbs. Nothing is linked by the name that the shim has. */
static void offer_shim(void)
{
	char *shim = library_find("verbs", "libibverbs.so");

	if (!getenv("NCCL_IBVERBS_LIB"))
		set_list("NCCL_IBVERBS_LIB", shim, "");
	set_list("LD_LIBRARY_PATH", dirname(shim), value_of("LD_LIBRARY_PATH"));
	free(shim);
}

/* The program inherits the descriptor, so those that it starts one after another all add to it. */
static void begin_capture(const char *path)
{
	int fd = capture_open(path);
	g_autofree char *full_path = realpath(path, NULL);

	if (fd < 0)
		error(EXIT_FAILED, 0, "cannot capture to %s: %s", path, capture_error_text(fd));
	if (!full_path || fcntl(fd, F_DUPFD, 10) < 0)
		error(EXIT_FAILED, errno, "cannot capture to %s", path);
	set_list("URCM_CAPTURE", full_path, "");
}

int run_main(int argc, char **argv)
{
	static const struct argp_option options[] = {
		{ "sockets", OPTION_SOCKETS, NULL, 0,
		  "Carry the program's TCP connections over RDMA, as rsockets" },
		{ "capture", OPTION_CAPTURE, "FILE", 0,
		  "Write its packets to FILE, for Wireshark" },
		{ "fault", OPTION_FAULT, "FAULT,...", 0, "Harm its packets, as below" },
		{ 0 }
	};
	static const struct argp_child children[] = { { &device_argp }, { 0 } };
	static const struct argp argp = {
		options, take, "PROGRAM [ARGUMENT...]",
		"Run an unmodified RDMA program, and all that it starts, on urcm."
		"\vFaults:\n"
		"  loss=1%, reorder=1%, duplicate=1%, delay=2ms   of each packet that it sends\n"
		"  seed=N               make the same choices again\n"
		"  drop=RTU[:N|:all]    drop the first CM message of a kind, or N, or all\n"
		"  reject=REASON[:N]    reject every connection, or the first N\n\n"
		"With URCM_LOG=debug in the environment, each state change is printed.",
		children
	};
	struct wishes wishes = { 0 };
	int failure;

	parse_arguments(&argp, argc, argv, &wishes);
	preload(library_find_chosen());
	if (library_choose().is_real) {
		preload(library_find("", "liburcm-current.so"));
	} else {
		preload(library_find("", "liburcm-paths.so"));
		offer_shim();
	}
	if (wishes.wants_sockets)
		preload(library_find("", "librspreload.so"));
	if (wishes.capture)
		begin_capture(wishes.capture);
	if (wishes.faults)
		set_list("URCM_FAULT", wishes.faults, "");
	free(wishes.faults);
	/* A program that is linked with AddressSanitizer must not insist on being first. */
	set_list("ASAN_OPTIONS", "verify_asan_link_order=0", value_of("ASAN_OPTIONS"));
	execvp(wishes.program[0], wishes.program);
	failure = errno;
	error(0, failure, "cannot run '%s'", wishes.program[0]);
	return failure == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN;
}
