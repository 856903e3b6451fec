/* The urcm command. */
#include <errno.h>
#include <error.h>
#include <getopt.h>
#include <glob.h>
#include <libgen.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* As env(1) has them, so that they are unlikely to be the program's own. */
enum { EXIT_USAGE = 2, EXIT_FAILED = 125, EXIT_CANNOT_RUN = 126, EXIT_NOT_FOUND = 127 };

enum device { DEVICE_AUTO, DEVICE_SOFT, DEVICE_REAL };

struct choices {
	enum device device;
	bool wants_sockets;
};

static const char usage[] =
	"Usage: urcm run [--device soft|real] [--sockets] [--] PROGRAM [ARGUMENT...]\n"
	"       urcm --help | --version\n"
	"\n"
	"Run an unmodified RDMA program, and all that it starts, on urcm.\n"
	"\n"
	"  --device soft   use the software device urcm0\n"
	"  --device real   use the kernel's devices; the default if there are any\n"
	"  --sockets       carry the program's TCP connections over RDMA, as rsockets\n"
	"\n"
	"Environment:\n"
	"  URCM_LOG=off|warn|debug   what to say on standard error; debug shows each state "
	"change\n";

static _Noreturn void fail_usage(void)
{
	fputs("Try 'urcm --help'.\n", stderr);
	exit(EXIT_USAGE);
}

static char *join(const char *first, const char *separator, const char *second)
{
	char *text;

	if (asprintf(&text, "%s%s%s", first, *first && *second ? separator : "", second) < 0)
		error(EXIT_FAILED, errno, "out of memory");
	return text;
}

static bool has_real_device(void)
{
	glob_t nodes;
	bool is_found = glob("/dev/infiniband/uverbs*", 0, NULL, &nodes) == 0;

	globfree(&nodes);
	return is_found && access("/dev/infiniband/rdma_cm", F_OK) == 0;
}

/* The file in @directory, with no links in its path; or NULL. */
static char *resolve(const char *directory, const char *subdirectory, const char *name)
{
	char *relative = join(subdirectory, "/", name), *path = join(directory, "/", relative);
	char *library = realpath(path, NULL);

	free(relative);
	free(path);
	return library;
}

/* It is looked for from where this command is: in a build tree, or an installed one, even moved. */
static char *find_library(const char *subdirectory, const char *name)
{
	char *built = join("lib", "/", subdirectory), *hidden = join(".libs", "/", name);
	char *installed = join(LIBDIR_FROM_BINDIR "/urcm", "/", subdirectory);
	char *self = realpath("/proc/self/exe", NULL);
	const char *directory = self ? dirname(self) : BINDIR;
	char *library = resolve(directory, built, hidden);

	if (!library)
		library = resolve(directory, installed, name);
	if (!library)
		error(EXIT_FAILED, 0, "cannot find %s/%s/%s; run make, or install urcm again",
		      directory, installed, name);
	if (strpbrk(library, " :"))
		error(EXIT_FAILED, 0, "cannot preload '%s': the path has a space or a colon",
		      library);
	free(built);
	free(hidden);
	free(installed);
	free(self);
	return library;
}

static const char *value_of(const char *name)
{
	const char *value = getenv(name);

	return value ? value : "";
}

static void set_list(const char *name, const char *first, const char *second)
{
	char *value = join(first, ":", second);

	if (setenv(name, value, 1))
		error(EXIT_FAILED, errno, "cannot set %s", name);
	free(value);
}

static enum device device_named(const char *name)
{
	if (strcmp(name, "soft") == 0)
		return DEVICE_SOFT;
	if (strcmp(name, "real") == 0)
		return DEVICE_REAL;
	error(0, 0, "--device is soft or real, not '%s'", name);
	fail_usage();
}

/* Takes the options up to the first word that is none, and leaves optind there. */
static void read_options(int argc, char **argv, struct choices *choices)
{
	static const struct option options[] = { { "device", required_argument, NULL, 'd' },
						 { "sockets", no_argument, NULL, 's' },
						 { "help", no_argument, NULL, 'h' },
						 { "version", no_argument, NULL, 'V' },
						 { 0 } };

	for (int option; (option = getopt_long(argc, argv, "+hV", options, NULL)) != -1;) {
		if (option == '?')
			fail_usage();
		if (option == 'd')
			choices->device = device_named(optarg);
		else if (option == 's')
			choices->wants_sockets = true;
		else
			exit(fputs(option == 'h' ? usage : PACKAGE_STRING "\n", stdout) < 0 ||
			     fflush(stdout));
	}
}

/* It goes last: a sanitizer's runtime that is already there has to stay first. */
static void preload(const char *subdirectory, const char *name)
{
	char *library = find_library(subdirectory, name);

	set_list("LD_PRELOAD", value_of("LD_PRELOAD"), library);
	free(library);
}

/* For programs that dlopen() libibverbs. Nothing is linked by the name that the shim has. */
static void offer_shim(void)
{
	char *shim = find_library("verbs", "libibverbs.so");

	if (!getenv("NCCL_IBVERBS_LIB"))
		set_list("NCCL_IBVERBS_LIB", shim, "");
	set_list("LD_LIBRARY_PATH", dirname(shim), value_of("LD_LIBRARY_PATH"));
	free(shim);
}

static _Noreturn void run(const struct choices *choices, char **program)
{
	int failure;

	if (choices->device == DEVICE_AUTO ? has_real_device() : choices->device == DEVICE_REAL) {
		preload("real", "librdmacm.so.1");
	} else {
		preload("", "librdmacm.so.1");
		preload("", "liburcm-paths.so");
		offer_shim();
	}
	if (choices->wants_sockets)
		preload("", "librspreload.so");
	/* A program that is linked with AddressSanitizer must not insist on being first. */
	set_list("ASAN_OPTIONS", "verify_asan_link_order=0", value_of("ASAN_OPTIONS"));
	execvp(program[0], program);
	failure = errno;
	error(0, failure, "cannot run '%s'", program[0]);
	exit(failure == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN);
}

int main(int argc, char **argv)
{
	struct choices choices = { DEVICE_AUTO };

	argv[0] = program_invocation_name = program_invocation_short_name;
	read_options(argc, argv, &choices);
	if (optind == argc) {
		fputs(usage, stderr);
		return EXIT_USAGE;
	}
	if (strcmp(argv[optind], "run") != 0) {
		error(0, 0, "unknown command '%s'", argv[optind]);
		fail_usage();
	}
	/* The command's own options start afresh, after its name. */
	argv[optind] = argv[0];
	argv += optind;
	argc -= optind;
	optind = 0;
	read_options(argc, argv, &choices);
	if (optind == argc) {
		error(0, 0, "run needs a program to run");
		fail_usage();
	}
	run(&choices, &argv[optind]);
}
