#include "device_files.h"

#include <dlfcn.h>
#include <errno.h>
#include <error.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../library.h"
#include "host.h"
#include "preload/paths/tree.h"

bool device_files_exist(void)
{
	return access(HOSTS_DIRECTORY "/host1/sys", F_OK) == 0;
}

static _Noreturn void write_on(unsigned host)
{
	g_autofree char *directory = g_strdup_printf(HOST_DIRECTORY, host);
	__typeof__(urcm_write_device_files) *write_files = NULL;
	int err;

	host_enter(host);
	umask(022);
	/* These are meant for the command. */
	unsetenv("URCM_FAULT");
	unsetenv("URCM_CAPTURE");
	unsetenv("URCM_CHAOS");
	setenv("URCM_LOG", "off", 1);
	if (dlopen(library_find_chosen(), RTLD_LAZY | RTLD_GLOBAL) &&
	    dlopen(library_find("", "liburcm-paths.so"), RTLD_LAZY | RTLD_GLOBAL))
		write_files = dlsym(RTLD_DEFAULT, "urcm_write_device_files");
	if (!write_files)
		error(EXIT_FAILED, 0, "%s; install urcm again", dlerror());
	err = write_files(directory);
	if (err)
		error(0, -err, "cannot write the device's files for " HOST_NAME, host);
	_exit(err ? EXIT_FAILED : EXIT_SUCCESS);
}

/* A process has the devices of one host, so each host takes a child. */
void device_files_write(void)
{
	unsigned count = host_count();
	pid_t children[MAX_HOSTS];

	for (unsigned i = 0; i < count; i++) {
		children[i] = fork();
		if (children[i] < 0)
			error(EXIT_FAILED, errno, "cannot fork");
		if (children[i] == 0)
			write_on(i + 1);
	}
	for (unsigned i = 0; i < count; i++) {
		int status;

		if (waitpid(children[i], &status, 0) < 0 || status)
			error(EXIT_FAILED, 0, "cannot start " HOST_NAME, i + 1);
	}
}
