#include "library.h"

#include <dlfcn.h>
#include <error.h>
#include <glob.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "backend/kernel/modules.h"

static struct choice choice; /* its reason is NULL until the choice is made */

static enum { CM_UNSTATED, CM_KERNEL, CM_USER } stated_cm;

static error_t parse_device(int key, char *text, struct argp_state *state)
{
	if (key == OPTION_CM) {
		stated_cm = strcmp(text, "user") == 0 ? CM_USER : CM_KERNEL;
		if (stated_cm == CM_KERNEL && strcmp(text, "kernel") != 0)
			argp_error(state, "--cm is kernel or user, not '%s'", text);
	} else if (key == OPTION_DEVICE) {
		choice = (struct choice){ strcmp(text, "real") == 0, "--device says so" };
		if (!choice.is_real && strcmp(text, "soft") != 0)
			argp_error(state, "--device is soft or real, not '%s'", text);
	} else {
		return ARGP_ERR_UNKNOWN;
	}
	if (stated_cm == CM_KERNEL && choice.reason && !choice.is_real)
		argp_error(state, "--cm kernel works only with --device real");
	return 0;
}

static const struct argp_option options[] = {
	{ "device", OPTION_DEVICE, "soft|real", 0,
	  "Use the software device urcm0, or the kernel's devices, which is the default if there "
	  "are any" },
	{ "cm", OPTION_CM, "kernel|user", 0,
	  "On the kernel's devices, use the kernel's connection manager, which is the default, or "
	  "urcm's own, which the peer must use too" },
	{ 0 }
};

const struct argp device_argp = { options, parse_device };

static bool any_file_matches(const char *pattern)
{
	glob_t files;
	bool has_match = glob(pattern, GLOB_NOSORT, NULL, &files) == 0;

	globfree(&files);
	return has_match;
}

/* Whether a node matches @pattern, after the kernel has had the chance to load its module. */
static bool has_node(const char *pattern, const char *chardev_type)
{
	/* On a machine without RDMA devices, the request would load ib_core for nothing. */
	if (!any_file_matches(pattern) && any_file_matches("/sys/class/infiniband/*"))
		kernel_request_chardev(chardev_type);
	return any_file_matches(pattern);
}

/* The software device's nodes are /dev/null. With liburcm-paths, looking would write its tree. */
static bool is_inside_software_device(void)
{
	struct stat node, null;

	return dlsym(RTLD_DEFAULT, "urcm_write_device_files") ||
	       (!stat("/dev/infiniband/rdma_cm", &node) && !stat("/dev/null", &null) &&
		node.st_rdev == null.st_rdev);
}

static struct choice choose_by_nodes(void)
{
	if (stated_cm == CM_KERNEL)
		return (struct choice){ true, "--cm says so" };
	if (is_inside_software_device())
		return (struct choice){ false, "an enclosing urcm command uses it" };
	if (!has_node("/dev/infiniband/uverbs*", "uverbs"))
		return (struct choice){ false, "/dev/infiniband has no device" };
	if (stated_cm == CM_USER)
		return (struct choice){ true, "/dev/infiniband has a device, and --cm says so" };
	if (!has_node("/dev/infiniband/rdma_cm", "rdma_cm"))
		return (struct choice){
			false,
			"/dev/infiniband has a device but no rdma_cm; load the module "
			"rdma_ucm, give the container that node, or use --cm user at both ends",
			.ignores_hardware = true
		};
	return (struct choice){ true, "/dev/infiniband has a device and rdma_cm" };
}

struct choice library_choose(void)
{
	if (!choice.reason) {
		choice = choose_by_nodes();
		if (choice.ignores_hardware)
			error(0, 0, "using the software device, because %s", choice.reason);
	}
	choice.has_own_cm = !choice.is_real || stated_cm == CM_USER;
	return choice;
}

/* Search relative to this executable, so that a build tree or a moved installation works. */
char *library_find(const char *subdirectory, const char *name)
{
	g_autofree char *self = realpath("/proc/self/exe", NULL);
	const char *directory = self ? dirname(self) : BINDIR;
	g_autofree char *built =
		g_build_filename(directory, "lib", subdirectory, ".libs", name, NULL);
	g_autofree char *installed =
		g_build_filename(directory, LIBDIR_FROM_BINDIR, "urcm", subdirectory, name, NULL);
	char *library = realpath(built, NULL);

	if (!library)
		library = realpath(installed, NULL);
	if (!library)
		error(EXIT_FAILED, 0, "cannot find %s; run make, or install urcm again", installed);
	return library;
}

char *library_find_chosen(void)
{
	const char *real = library_choose().has_own_cm ? "real-user" : "real";

	return library_find(choice.is_real ? real : "", "librdmacm.so.1");
}

static void *load(char *path, int scope)
{
	void *library = dlopen(path, RTLD_NOW | scope);

	if (!library)
		error(EXIT_FAILED, 0, "%s; install urcm again", dlerror());
	free(path);
	return library;
}

const struct probe *library_load(void)
{
	load(library_find_chosen(), RTLD_GLOBAL);
	return dlsym(load(library_find("", "urcm-probe.so"), RTLD_LOCAL), "probe");
}
