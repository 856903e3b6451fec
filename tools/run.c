/* urcm run: executes the program with our libraries preloaded. */
#include "run.h"

#include <errno.h>
#include <error.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/log.h"
#include "carrier/tap/capture.h"
#include "host/nic_list.h"
#include "library.h"
#include "run_options.h"
#include "series.h"
#include "strict/suppressions.h"
#include "tally_file.h"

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

/* The path is made absolute, so that it holds when a process changes its directory. */
static void begin_log_files(const char *prefix)
{
	g_autofree char *full_prefix = g_canonicalize_filename(prefix, NULL);
	g_autofree char *directory = g_path_get_dirname(full_prefix);

	if (g_file_test(full_prefix, G_FILE_TEST_IS_DIR) || g_str_has_suffix(prefix, "/"))
		error(EXIT_USAGE, 0,
		      "--log-file '%s': expected the start of a file's name, such as logs/urcm",
		      prefix);
	errno = ENAMETOOLONG;
	if (strlen(full_prefix) >= LOG_PREFIX_SIZE || access(directory, W_OK | X_OK))
		error(EXIT_FAILED, errno, "cannot write log files in %s", directory);
	set_variable(LOG_FILE_VARIABLE, full_prefix);
}

static bool wants_debug_log(void)
{
	uint32_t level;

	return setting_parse(SETTING_LOG, getenv("URCM_LOG") ?: "", &level) &&
	       level == LOG_LEVEL_DEBUG;
}

static void prepare_environment(void)
{
	preload(library_find_chosen());
	if (!library_choose().is_real) {
		preload(library_find("", "liburcm-paths.so"));
		set_shim_variables();
	}
	if (given.wants_sockets)
		preload(library_find("", "librspreload.so"));
	if (given.capture)
		begin_capture(given.capture);
	if (given.wants_explanations && !wants_debug_log())
		set_variable("URCM_LOG", "explain");
	set_variable("URCM_NIC", given.nics);
	set_variable("URCM_FAULT", given.faults);
	set_variable("URCM_LIMIT", given.limits);
	set_variable("URCM_STRICT", given.strict);
	set_variable("URCM_ADAPTER", given.adapter);
	set_variable("URCM_PKEYS", given.pkeys);
	set_variable("URCM_TIME_SCALE", given.time_scale);
	set_variable(SUPPRESSIONS_VARIABLE, given.suppressions);
	set_variable("URCM_HALT_ON_ERROR", given.halts ? "on" : NULL);
	if (given.chaos && given.seed_choice == SEED_NONE)
		set_variable("URCM_CHAOS", "off");
	if (given.log_file)
		begin_log_files(given.log_file);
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

static void (*prepare_process)(void);

static int become_program(void)
{
	int failure;

	if (prepare_process)
		prepare_process();
	if (given.nics)
		require_interfaces(given.nics);
	/* By default AddressSanitizer refuses to start behind a preloaded library. */
	set_joined("ASAN_OPTIONS", "verify_asan_link_order=0", getenv("ASAN_OPTIONS"));
	execvp(given.program[0], given.program);
	failure = errno;
	error(0, failure, "cannot run '%s'", given.program[0]);
	return failure == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN;
}

int run_program(void (*before_exec)(void))
{
	prepare_process = before_exec;
	prepare_environment();
	tally_files_remove_stale();
	if (given.sweeps)
		series_sweep(become_program);
	if (given.repeats)
		series_repeat(become_program);
	if (given.strict || given.seed_choice != SEED_NONE || given.prints_summary ||
	    given.requires_traffic || given.report || given.timeout_ns)
		series_run_once(become_program);
	return become_program();
}

int run_main(int argc, char **argv)
{
	parse_arguments(&run_argp, argc, argv, NULL);
	return run_program(NULL);
}
