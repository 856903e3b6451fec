#include "run_options.h"

#include <err.h>
#include <error.h>
#include <stdlib.h>

#include "base/items.h"
#include "base/tally.h"
#include "carrier/tap/fault_plan.h"
#include "host/adapter.h"
#include "host/nic_list.h"
#include "library.h"
#include "run.h"
#include "strict/suppressions.h"

enum {
	OPTION_SOCKETS = OPTION_FIRST_FREE,
	OPTION_CAPTURE,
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
	OPTION_HALT_ON_ERROR,
	OPTION_LOG_FILE,
	OPTION_REPORT,
	OPTION_SUMMARY,
	OPTION_REQUIRE_TRAFFIC,
	OPTION_TIMEOUT,
	OPTION_REPEAT,
	OPTION_SWEEP
};

struct run_options given;

/* Checking one option's value */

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

static const char *checked(const char *option, enum setting_id setting, const char *text,
			   struct argp_state *state)
{
	if (!setting_parse(setting, text, &(uint32_t){ 0 }))
		argp_error(state, "%s '%s': expected %s", option, text,
			   setting_expects(setting).text);
	return text;
}

/* Each process reads the file again, wherever its working directory is. */
static const char *checked_suppressions(const char *path)
{
	if (g_file_test(path, G_FILE_TEST_EXISTS) && !g_file_test(path, G_FILE_TEST_IS_REGULAR))
		error(EXIT_USAGE, 0, "--suppressions: %s is not a regular file", path);
	if (!suppressions_read(path, warnx))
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

/* The exceptions of several --strict options add up, and "off" cancels all before it. */
static void add_strict(const char *text, struct argp_state *state)
{
	static char *items;
	bool is_on = check_strict("--strict", text, state);

	if (is_on)
		extend(&items, text);
	else
		g_clear_pointer(&items, g_free);
	given.strict = is_on ? items : text;
	/* The joined list has an empty item if an earlier option ended with a comma. */
	check_strict("--strict", given.strict, state);
}

static uint64_t read_timeout(const char *text, struct argp_state *state)
{
	static const struct {
		const char *name;
		uint64_t ns;
	} units[] = { { "ms", NS_PER_MS },    { "s", NS_PER_S },	{ "min", 60 * NS_PER_S },
		      { "m", 60 * NS_PER_S }, { "h", 3600 * NS_PER_S }, { "", NS_PER_S } };
	const char *rest = text;
	size_t unit = 0;
	double number = 0;

	item_read_decimal(&rest, &number);
	while (!item_read_word(&rest, units[unit].name))
		unit++;
	number *= (double)units[unit].ns;
	if (!item_is_last(rest) || number < 1 || number > 1000. * 3600 * NS_PER_S)
		argp_error(state,
			   "--timeout '%s': expected a time such as 30, 500ms, 1.5s, 10m or 2h, "
			   "above 0 and up to 1000h",
			   text);
	return (uint64_t)number;
}

/* The command that repeats one run of a series */

static GPtrArray *words; /* of the command line, with NULL for those that are left out */

/* Leave out the option that argp has just read, whose value @text may be a word of its own. */
static void leave_out(const char *text, const struct argp_state *state)
{
	words->pdata[state->next - 1] = NULL;
	if (text == state->argv[state->next - 1])
		words->pdata[state->next - 2] = NULL;
}

static void append_word(GString *command, const char *word)
{
	bool is_plain =
		*word && !word[strspn(word, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "-_./:,=+%@")];
	g_autofree char *quoted = g_shell_quote(word);

	g_string_append_printf(command, " %s", is_plain ? word : quoted);
}

char *run_options_command(char *const *added)
{
	GString *command = g_string_new(words->pdata[0]);

	for (unsigned i = 1; i < words->len; i++)
		if (words->pdata[i])
			append_word(command, words->pdata[i]);
		else
			while (*added)
				append_word(command, *added++);
	return g_string_free(command, false);
}

/* Checking the options together */

/* This run covers any that the program starts, so those must not inherit the variable. */
static bool take_switch(enum setting_id setting)
{
	uint32_t is_on = false;

	setting_read(setting, &is_on);
	unsetenv(settings[setting].variable);
	return is_on;
}

static void refuse_on_real_devices(struct argp_state *state)
{
	const struct {
		bool is_given;
		const char *name;
	} soft_only[] = {
		{ given.nics, "--nic" },
		{ given.adapter, "--adapter" },
		{ given.pkeys, "--pkeys" },
		{ given.limits, "--limit" },
		{ given.time_scale, "--time-scale" },
		{ given.strict, "--strict" },
		{ given.chaos, "--chaos" },
		{ given.suppressions, "--suppressions" },
		{ given.halts, "--halt-on-error" },
		{ given.report, "--report" },
		{ given.prints_summary, "--summary" },
		{ given.requires_traffic, "--require-traffic" },
		{ given.repeats, "--repeat" },
		{ given.sweeps, "--sweep" },
	};

	for (size_t i = 0; i < G_N_ELEMENTS(soft_only); i++)
		if (soft_only[i].is_given)
			argp_error(state, "%s works only with --device soft", soft_only[i].name);
	if ((given.capture || given.faults) && !library_choose().has_own_cm)
		argp_error(state,
			   "--capture and --fault work only with --device soft or --cm user");
}

/* Only some adapters have partitions, and the variable may be what chooses the adapter. */
static void check_adapter(struct argp_state *state)
{
	const char *name = given.adapter ?: getenv("URCM_ADAPTER");
	struct adapter chosen = { 0 };
	struct adapter_error error = adapter_read_name(&chosen, name ?: "plain");

	if (error.item && given.adapter)
		argp_error(state, "--adapter '%s': %s", name, error.complaint);
	if (given.pkeys && (error = adapter_read_pkeys(&chosen, given.pkeys)).item)
		refuse_item(state, "--pkeys", error.item, error.complaint);
}

/* These variables need a supervisor, as their options do. */
static void inherit_variables(struct argp_state *state)
{
	const char *strict = getenv("URCM_STRICT"), *chaos = getenv("URCM_CHAOS");
	uint32_t halts = false;

	if (!given.strict && strict && check_strict("URCM_STRICT", strict, state))
		given.strict = strict;
	if (!given.chaos && chaos && !item_is_last(chaos))
		given.chaos = checked("URCM_CHAOS", SETTING_CHAOS, chaos, state);
	if (given.strict && setting_read(SETTING_HALT_ON_ERROR, &halts))
		given.halts |= halts;
}

static void finish_arguments(struct argp_state *state)
{
	if (!given.program)
		argp_error(state, "needs a program to run");
	if (given.repeats && given.sweeps)
		argp_error(state, "--repeat and --sweep cannot be combined");
	given.prints_summary |= take_switch(SETTING_SUMMARY);
	given.requires_traffic |= take_switch(SETTING_REQUIRE_TRAFFIC);
	if (library_choose().is_real) {
		refuse_on_real_devices(state);
		return;
	}
	check_adapter(state);
	/* An enclosing urcm run judges the whole tree, but cannot judge each run of a series. */
	if (!getenv(TALLY_VARIABLE) || given.repeats || given.sweeps || given.halts)
		inherit_variables(state);
	if (given.halts && !given.strict)
		given.strict = "on";
	if (given.repeats && !given.chaos)
		given.chaos = "on";
	if (given.chaos)
		given.seed_choice = setting_choose_seed(given.chaos, &given.seed);
}

/* The parser */

static bool parse_device_option(int key, const char *text, struct argp_state *state)
{
	if (key == OPTION_SOCKETS) {
		given.wants_sockets = true;
	} else if (key == OPTION_NIC) {
		extend(&given.nics, text);
		check_nics(given.nics, state);
	} else if (key == OPTION_ADAPTER) {
		given.adapter = text;
	} else if (key == OPTION_PKEYS) {
		extend(&given.pkeys, text);
	} else if (key == OPTION_LIMIT) {
		extend(&given.limits, text);
		check_limits(text, state);
	} else if (key == OPTION_TIME_SCALE) {
		given.time_scale = checked("--time-scale", SETTING_TIME_SCALE, text, state);
	} else {
		return false;
	}
	return true;
}

static bool parse_testing_option(int key, const char *text, struct argp_state *state)
{
	if (key == OPTION_STRICT) {
		add_strict(text && !item_is_last(text) ? text : "on", state);
	} else if (key == OPTION_CHAOS) {
		given.chaos = checked("--chaos", SETTING_CHAOS, text ?: "on", state);
		leave_out(text, state);
	} else if (key == OPTION_REPEAT) {
		given.repeats = parse_count(state, "--repeat", text, 1, INT32_MAX);
		leave_out(text, state);
	} else if (key == OPTION_FAULT) {
		extend(&given.faults, text);
		check_faults(text, state);
	} else if (key == OPTION_SWEEP) {
		given.sweeps = true;
		leave_out(text, state);
	} else if (key == OPTION_SUPPRESSIONS) {
		given.suppressions = checked_suppressions(text);
	} else if (key == OPTION_HALT_ON_ERROR) {
		given.halts = true;
	} else if (key == OPTION_TIMEOUT) {
		given.timeout_ns = read_timeout(text, state);
	} else if (key == OPTION_REQUIRE_TRAFFIC) {
		given.requires_traffic = true;
	} else {
		return false;
	}
	return true;
}

static bool parse_output_option(int key, const char *text)
{
	if (key == OPTION_EXPLAIN)
		given.wants_explanations = true;
	else if (key == OPTION_CAPTURE)
		given.capture = text;
	else if (key == OPTION_SUMMARY)
		given.prints_summary = true;
	else if (key == OPTION_LOG_FILE)
		given.log_file = text;
	else if (key == OPTION_REPORT)
		given.report = text;
	else
		return false;
	return true;
}

static error_t parse_option(int key, char *text, struct argp_state *state)
{
	if (key == ARGP_KEY_INIT) {
		words = g_ptr_array_new();
		for (int i = 0; i < state->argc; i++)
			g_ptr_array_add(words, state->argv[i]);
	} else if (key == ARGP_KEY_ARG) {
		given.program = &state->argv[state->next - 1];
		state->next = state->argc;
	} else if (key == ARGP_KEY_END) {
		finish_arguments(state);
	} else if (!parse_device_option(key, text, state) &&
		   !parse_testing_option(key, text, state) && !parse_output_option(key, text)) {
		return ARGP_ERR_UNKNOWN;
	}
	return 0;
}

static char *finish_help(int key, const char *text, void *input)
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
	g_string_append(help,
			"\n\nurcm(1) lists the checks of --strict. With URCM_LOG=debug in the "
			"environment, each state change is printed.");
	return g_string_free(help, false);
}

static const struct argp_option options[] = {
	{ .doc = "The device:" },
	{ "sockets", OPTION_SOCKETS, NULL, 0,
	  "Carry the program's TCP connections over RDMA, as rsockets" },
	{ "nic", OPTION_NIC, "[NAME=]INTERFACE", 0,
	  "Make a device for INTERFACE. Repeat it for several; without it, urcm0 serves all" },
	{ "adapter", OPTION_ADAPTER, "NAME", 0,
	  "Behave as this kind of adapter: infiniband, roce, soft-roce or plain" },
	{ "pkeys", OPTION_PKEYS, "PKEY,...", 0, "Give an InfiniBand port these partitions" },
	{ "limit", OPTION_LIMIT, "LIMIT=N,...", 0, "Set the device's limits, as below" },
	{ "time-scale", OPTION_TIME_SCALE, "FACTOR", 0,
	  "Multiply the timeouts of QPs and of the CM, by 0.001 to 1000" },

	{ .doc = "Finding bugs:" },
	{ "strict", OPTION_STRICT, "no-CHECK,...", OPTION_ARG_OPTIONAL,
	  "Be no more forgiving than hardware, and report misuse of verbs" },
	{ "chaos", OPTION_CHAOS, "SEED", OPTION_ARG_OPTIONAL,
	  "Delay, reorder and lose whatever the specification allows a device to" },
	{ "repeat", OPTION_REPEAT, "N", 0,
	  "Try N seeds of --chaos, and stop at the first failure" },
	{ "fault", OPTION_FAULT, "FAULT,...", 0, "Harm its packets or fail its calls, as below" },
	{ "sweep", OPTION_SWEEP, NULL, 0,
	  "Fail each of its set-up calls in turn, and list the runs that crash or hang" },
	{ "suppressions", OPTION_SUPPRESSIONS, "FILE", 0,
	  "Leave out the reports that the CHECK:PATTERN lines of FILE match" },
	{ "halt-on-error", OPTION_HALT_ON_ERROR, NULL, 0,
	  "As --strict, but end all its processes at the first bug" },
	{ "timeout", OPTION_TIMEOUT, "TIME", 0,
	  "After TIME, such as 30s or 5m, say who waits for what, and end all its processes" },
	{ "require-traffic", OPTION_REQUIRE_TRAFFIC, NULL, 0,
	  "Fail if none of its processes moves any RDMA traffic" },

	{ .doc = "Output:" },
	{ "explain", OPTION_EXPLAIN, NULL, 0, "Say why each call or work request fails" },
	{ "capture", OPTION_CAPTURE, "FILE", 0, "Write its packets to FILE, for Wireshark" },
	{ "summary", OPTION_SUMMARY, NULL, 0,
	  "Print the connections, bytes and errors of all its processes at the end" },
	{ "log-file", OPTION_LOG_FILE, "PREFIX", 0,
	  "Write each process's messages from urcm to the file PREFIX.PID" },
	{ "report", OPTION_REPORT, "FILE", 0,
	  "Write the results of the whole run to FILE, as JSON" },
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
	"  reject=REASON[:N]    reject every connection, or the first N\n"
	"  fail=CALL[:N|:all][:ERRNO]\n"
	"                       fail each process's Nth such call (by default the\n"
	"                       first, with ENOMEM), as in fail=ibv_reg_mr:2:EPERM\n"
	"  fail-send=STATUS[:N], fail-recv=STATUS[:N]\n"
	"                       complete the Nth request with a status, such as\n"
	"                       RETRY_EXC_ERR",
	children,
	finish_help
};
