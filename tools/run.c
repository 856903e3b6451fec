/* urcm run: executes the program with our libraries preloaded. */
#include <errno.h>
#include <error.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdarg.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/setting.h"
#include "base/tally.h"
#include "carrier/tap/capture.h"
#include "carrier/tap/fault_plan.h"
#include "host/adapter.h"
#include "host/nic_list.h"
#include "library.h"
#include "run.h"
#include "strict/suppressions.h"
#include "supervise.h"

enum {
	OPTION_CAPTURE = OPTION_FIRST_FREE,
	OPTION_NIC,
	OPTION_FAULT,
	OPTION_EXPLAIN,
	OPTION_STRICT,
	OPTION_LIMIT,
	OPTION_ADAPTER,
	OPTION_PKEYS,
	OPTION_CHAOS,
	OPTION_TIME_SCALE,
	OPTION_SUPPRESSIONS,
	OPTION_SUMMARY,
	OPTION_REQUIRE_TRAFFIC
};

static struct arguments {
	bool wants_sockets, wants_explanations;
	struct verdicts verdicts;
	const char *strict, *capture, *adapter, *chaos, *time_scale, *suppressions;
	char *limits, *nics, *faults, *pkeys; /* lists, which each use of their option extends */
	char **program;
} given;

static void extend(char **list, const char *items)
{
	g_autofree char *earlier = *list;

	*list = earlier ? g_strconcat(earlier, ",", items, NULL) : g_strdup(items);
}

/* Exit with a usage error about the list's item that starts at @item. */
static void refuse_item(struct argp_state *state, const char *option, const char *item,
			const char *reason)
{
	argp_error(state, "%s, at '%.*s': %s", option, (int)strcspn(item, ","), item, reason);
}

static void check_nics(const char *text, struct argp_state *state)
{
	struct nic_list list = { 0 };
	const char *item, *reason = nic_list_read(&list, text, &item);

	if (reason)
		refuse_item(state, "--nic", item, reason);
}

static void require_interfaces(const char *nics)
{
	struct nic_list list = { 0 };

	nic_list_read(&list, nics, &(const char *){ NULL });
	for (unsigned i = 0; i < list.count; i++)
		if (!if_nametoindex(list.entries[i].interface))
			error(EXIT_USAGE, 0, "--nic: there is no interface %s; ip link lists them",
			      list.entries[i].interface);
}

static void check_faults(const char *text, struct argp_state *state)
{
	const char *item, *reason = fault_plan_read(&(struct fault_plan){ 0 }, text, &item);

	if (reason)
		refuse_item(state, "--fault", item, reason);
}

static void check_limits(const char *text, struct argp_state *state)
{
	struct adapter_error error = adapter_read_limits(&(struct adapter){ 0 }, text);

	if (error.item)
		refuse_item(state, "--limit", error.item, error.complaint);
}

/* Only some adapters have partitions, and the variable may be what chooses the adapter. */
static void check_adapter(const struct arguments *arguments, struct argp_state *state)
{
	const char *name = arguments->adapter ?: getenv("URCM_ADAPTER");
	struct adapter chosen = { 0 };
	struct adapter_error error = adapter_read_name(&chosen, name ?: "plain");

	if (error.item && arguments->adapter)
		argp_error(state, "--adapter '%s': %s", name, error.complaint);
	if (arguments->pkeys && (error = adapter_read_pkeys(&chosen, arguments->pkeys)).item)
		refuse_item(state, "--pkeys", error.item, error.complaint);
}

static const char *checked(const char *option, enum setting_id setting, const char *text,
			   struct argp_state *state)
{
	if (!setting_parse(setting, text, &(uint32_t){ 0 }))
		argp_error(state, "%s '%s': expected %s", option, text,
			   setting_expects(setting).text);
	return text;
}

__attribute__((format(printf, 1, 2))) static void complain(const char *format, ...)
{
	g_autofree char *text = NULL;
	va_list arguments;

	va_start(arguments, format);
	text = g_strdup_vprintf(format, arguments);
	va_end(arguments);
	error(0, 0, "%s", text);
}

/* Each process reads the file again, wherever its working directory is. */
static const char *checked_suppressions(const char *path)
{
	if (g_file_test(path, G_FILE_TEST_EXISTS) && !g_file_test(path, G_FILE_TEST_IS_REGULAR))
		error(EXIT_USAGE, 0, "--suppressions: %s is not a regular file", path);
	if (!suppressions_read(path, complain))
		exit(EXIT_USAGE);
	return realpath(path, NULL);
}

/* Returns whether @text turns any check on. @source names the option or the variable. */
static bool check_strict(const char *source, const char *text, struct argp_state *state)
{
	unsigned checks;
	const char *bad = strict_parse(text, &checks);
	GString *names;

	if (!bad)
		return checks;
	names = g_string_new("expected one of");
	for (enum strict_check check = 0; check < STRICT_CHECK_COUNT; check++)
		g_string_append_printf(names, "%s no-%s", check ? "," : "",
				       strict_check_name(check));
	refuse_item(state, source, bad, names->str);
	return false;
}

/* This run covers any that the program starts, so those must not inherit the variable. */
static bool take_switch(enum setting_id setting)
{
	uint32_t is_on = false;

	setting_read(setting, &is_on);
	unsetenv(settings[setting].variable);
	return is_on;
}

static void finish_arguments(struct arguments *arguments, struct argp_state *state)
{
	const char *inherited = getenv("URCM_STRICT"), *chaos = getenv("URCM_CHAOS");
	struct verdicts *verdicts = &arguments->verdicts;

	if (!arguments->program)
		argp_error(state, "needs a program to run");
	verdicts->prints_summary |= take_switch(SETTING_SUMMARY);
	verdicts->requires_traffic |= take_switch(SETTING_REQUIRE_TRAFFIC);
	if (!library_choose().is_real) {
		/* An enclosing urcm run will judge a strict tree without our help. */
		if (!arguments->strict && inherited && !getenv(TALLY_VARIABLE) &&
		    check_strict("URCM_STRICT", inherited, state))
			arguments->strict = inherited;
		if (!arguments->chaos && chaos && *chaos && !getenv(TALLY_VARIABLE))
			arguments->chaos = checked("URCM_CHAOS", SETTING_CHAOS, chaos, state);
		check_adapter(arguments, state);
		return;
	}
	if (arguments->nics)
		argp_error(state, "--nic works only with --device soft");
	if (arguments->adapter || arguments->pkeys || arguments->chaos || arguments->time_scale ||
	    arguments->suppressions)
		argp_error(state, "--adapter, --pkeys, --chaos, --time-scale and --suppressions "
				  "work only with --device soft");
	if ((arguments->capture || arguments->faults) && !library_choose().has_own_cm)
		argp_error(state,
			   "--capture and --fault work only with --device soft or --cm user");
	if (arguments->strict || arguments->limits || verdicts->prints_summary ||
	    verdicts->requires_traffic)
		argp_error(state, "--strict, --limit, --summary and --require-traffic work only "
				  "with --device soft");
}

static error_t parse_option(int key, char *text, struct argp_state *state)
{
	struct arguments *arguments = &given;

	if (key == OPTION_SOCKETS) {
		arguments->wants_sockets = true;
	} else if (key == OPTION_NIC) {
		extend(&arguments->nics, text);
		check_nics(arguments->nics, state);
	} else if (key == OPTION_CAPTURE) {
		arguments->capture = text;
	} else if (key == OPTION_FAULT) {
		extend(&arguments->faults, text);
		check_faults(text, state);
	} else if (key == OPTION_EXPLAIN) {
		arguments->wants_explanations = true;
	} else if (key == OPTION_STRICT) {
		arguments->strict = text ? text : "on";
		check_strict("--strict", arguments->strict, state);
	} else if (key == OPTION_LIMIT) {
		extend(&arguments->limits, text);
		check_limits(text, state);
	} else if (key == OPTION_ADAPTER) {
		arguments->adapter = text;
	} else if (key == OPTION_PKEYS) {
		extend(&arguments->pkeys, text);
	} else if (key == OPTION_CHAOS) {
		arguments->chaos = checked("--chaos", SETTING_CHAOS, text ?: "on", state);
	} else if (key == OPTION_TIME_SCALE) {
		arguments->time_scale = checked("--time-scale", SETTING_TIME_SCALE, text, state);
	} else if (key == OPTION_SUPPRESSIONS) {
		arguments->suppressions = checked_suppressions(text);
	} else if (key == OPTION_SUMMARY) {
		arguments->verdicts.prints_summary = true;
	} else if (key == OPTION_REQUIRE_TRAFFIC) {
		arguments->verdicts.requires_traffic = true;
	} else if (key == ARGP_KEY_ARG) {
		arguments->program = &state->argv[state->next - 1];
		state->next = state->argc;
	} else if (key == ARGP_KEY_END) {
		finish_arguments(arguments, state);
	} else {
		return ARGP_ERR_UNKNOWN;
	}
	return 0;
}

/* Does nothing if @value is NULL. */
static void set_variable(const char *name, const char *value)
{
	if (value && setenv(name, value, 1))
		error(EXIT_FAILED, errno, "cannot set %s", name);
}

/* Set a variable to two lists, joined by a colon. Either may be NULL or empty. */
static void set_joined(const char *name, const char *first, const char *second)
{
	g_autofree char *value = g_strconcat(
		first ?: "", first && *first && second && *second ? ":" : "", second, NULL);

	set_variable(name, value);
}

/* Append to LD_PRELOAD, because a sanitizer's runtime that is already there has to stay first. */
static void preload(char *library)
{
	if (strpbrk(library, " :"))
		error(EXIT_FAILED, 0,
		      "cannot preload '%s'; move it to a path with no space or colon", library);
	set_joined("LD_PRELOAD", getenv("LD_PRELOAD"), library);
	free(library);
}

/* Let dlopen() find our libibverbs.so. Linked programs ask for libibverbs.so.1 instead. */
static void set_shim_variables(void)
{
	char *shim = library_find("verbs", "libibverbs.so");

	if (!getenv("NCCL_IBVERBS_LIB"))
		set_variable("NCCL_IBVERBS_LIB", shim);
	set_joined("LD_LIBRARY_PATH", dirname(shim), getenv("LD_LIBRARY_PATH"));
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
	set_variable("URCM_CAPTURE", full_path);
}

static void begin_chaos(const char *text, struct verdicts *verdicts)
{
	enum seed_choice choice = setting_choose_seed(text, &verdicts->seed);
	g_autofree char *number = g_strdup_printf("%u", verdicts->seed);

	verdicts->has_seed = choice != SEED_NONE;
	set_variable("URCM_CHAOS", verdicts->has_seed ? number : "off");
	if (choice == SEED_DRAWN)
		error(0, 0, "--chaos=%s", number);
}

static char *list_limits(int key, const char *text, void *input)
{
	GString *help = g_string_new(text);

	if (key != ARGP_KEY_HELP_POST_DOC)
		return g_string_free(help, !text);
	g_string_append(help, "\n\nLimits:");
	for (enum limit limit = 0; limit < LIMIT_COUNT; limit++)
		g_string_append_printf(help, "%s%s",
				       !limit	   ? "\n  "
				       : limit % 8 ? ", "
						   : ",\n  ",
				       adapter_limit_name(limit));
	return g_string_free(help, false);
}

static const struct argp_option options[] = {
	{ "sockets", OPTION_SOCKETS, NULL, 0,
	  "Carry the program's TCP connections over RDMA, as rsockets" },
	{ "nic", OPTION_NIC, "[NAME=]INTERFACE", 0,
	  "Make a device for INTERFACE. Repeat it for several; without it, urcm0 serves "
	  "all" },
	{ "capture", OPTION_CAPTURE, "FILE", 0, "Write its packets to FILE, for Wireshark" },
	{ "fault", OPTION_FAULT, "FAULT,...", 0, "Harm its packets, as below" },
	{ "explain", OPTION_EXPLAIN, NULL, 0, "Say why each call or work request fails" },
	{ "strict", OPTION_STRICT, "no-CHECK,...", OPTION_ARG_OPTIONAL,
	  "Be no more forgiving than hardware, and report misuse of verbs" },
	{ "limit", OPTION_LIMIT, "LIMIT=N,...", 0,
	  "Lower the device's limits to an adapter's, as below" },
	{ "adapter", OPTION_ADAPTER, "NAME", 0,
	  "Behave as this kind of adapter: infiniband, roce, soft-roce or plain" },
	{ "pkeys", OPTION_PKEYS, "PKEY,...", 0, "Give an InfiniBand port these partitions" },
	{ "chaos", OPTION_CHAOS, "SEED", OPTION_ARG_OPTIONAL,
	  "Delay, reorder and lose whatever the specification lets a device" },
	{ "time-scale", OPTION_TIME_SCALE, "FACTOR", 0,
	  "Multiply the timeouts of QPs and of the CM, by 0.001 to 1000" },
	{ "suppressions", OPTION_SUPPRESSIONS, "FILE", 0,
	  "Leave out the reports that the CHECK:PATTERN lines of FILE match" },
	{ "summary", OPTION_SUMMARY, NULL, 0,
	  "Print the connections, bytes and errors of all its processes at the end" },
	{ "require-traffic", OPTION_REQUIRE_TRAFFIC, NULL, 0,
	  "Fail if none of its processes moves any RDMA traffic" },
	{ 0 }
};
static const struct argp_child children[] = { { &device_argp }, { 0 } };
const struct argp run_argp = {
	options,
	parse_option,
	"PROGRAM [ARGUMENT...]",
	"Run an unmodified RDMA program, and all that it starts, on urcm."
	"\vFaults:\n"
	"  loss=1%, reorder=1%, duplicate=1%, delay=2ms   of each packet that it sends\n"
	"  seed=N               make the same choices again\n"
	"  drop=RTU[:N|:all]    drop the first CM message of a kind, or N, or all\n"
	"  reject=REASON[:N]    reject every connection, or the first N\n\n"
	"urcm(1) lists the checks of --strict. "
	"With URCM_LOG=debug in the environment, each state change is printed.",
	children,
	list_limits
};

int run_program(void (*before_exec)(void))
{
	int failure;

	preload(library_find_chosen());
	if (!library_choose().is_real) {
		preload(library_find("", "liburcm-paths.so"));
		set_shim_variables();
	}
	if (given.wants_sockets)
		preload(library_find("", "librspreload.so"));
	if (given.capture)
		begin_capture(given.capture);
	if (given.wants_explanations && g_strcmp0(getenv("URCM_LOG"), "debug") != 0)
		set_variable("URCM_LOG", "explain");
	set_variable("URCM_NIC", given.nics);
	set_variable("URCM_FAULT", given.faults);
	set_variable("URCM_LIMIT", given.limits);
	set_variable("URCM_STRICT", given.strict);
	set_variable("URCM_ADAPTER", given.adapter);
	set_variable("URCM_PKEYS", given.pkeys);
	set_variable("URCM_TIME_SCALE", given.time_scale);
	set_variable(SUPPRESSIONS_VARIABLE, given.suppressions);
	if (given.chaos)
		begin_chaos(given.chaos, &given.verdicts);
	if (given.strict || given.verdicts.has_seed || given.verdicts.prints_summary ||
	    given.verdicts.requires_traffic)
		supervise(given.verdicts);
	if (before_exec)
		before_exec();
	if (given.nics)
		require_interfaces(given.nics);
	/* By default AddressSanitizer refuses to start behind a preloaded library. */
	set_joined("ASAN_OPTIONS", "verify_asan_link_order=0", getenv("ASAN_OPTIONS"));
	execvp(given.program[0], given.program);
	failure = errno;
	error(0, failure, "cannot run '%s'", given.program[0]);
	return failure == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN;
}

int run_main(int argc, char **argv)
{
	parse_arguments(&run_argp, argc, argv, NULL);
	return run_program(NULL);
}
