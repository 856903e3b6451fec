#include "confine.h"

#include <errno.h>
#include <error.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "../command.h"

/* To make the hosts and their network, and to enter a host through /proc. */
static const unsigned needed = 1 << CAP_SYS_ADMIN | 1 << CAP_SYS_CHROOT | 1 << CAP_SYS_PTRACE |
			       1 << CAP_NET_ADMIN | 1 << CAP_NET_RAW;

/* The settings by which distributions deny user namespaces. */
static const struct denial {
	const char *sysctl, *denies, *allows;
} denials[] = {
	{ "user.max_user_namespaces", "0\n", "10000" },
	{ "user.max_net_namespaces", "0\n", "10000" },
	{ "kernel.unprivileged_userns_clone", "0\n", "1" },
	{ "kernel.apparmor_restrict_unprivileged_userns", "1\n", "0" },
};

static bool is_in_force(const struct denial *denial)
{
	g_autofree char *path = g_strconcat("/proc/sys/", denial->sysctl, NULL), *value = NULL;

	return g_file_get_contents(g_strdelimit(path, ".", '/'), &value, NULL, NULL) &&
	       strcmp(value, denial->denies) == 0;
}

static void advise(int failure)
{
	for (const struct denial *denial = denials; denial < &denials[G_N_ELEMENTS(denials)];
	     denial++)
		if (is_in_force(denial))
			error(EXIT_FAILED, 0, "to allow the namespaces, run: sudo sysctl %s=%s",
			      denial->sysctl, denial->allows);
	if (failure == ENOSPC)
		error(EXIT_FAILED, 0, "see the limits in /proc/sys/user/max_*_namespaces");
	error(0, 0,
	      "a container has to allow user namespaces and mounts; for Docker, add "
	      "--security-opt seccomp=unconfined --security-opt apparmor=unconfined "
	      "--security-opt systempaths=unconfined");
}

void confine_fail(const char *what, ...)
{
	int failure = errno;
	va_list arguments;
	char *text;

	va_start(arguments, what);
	text = g_strdup_vprintf(what, arguments);
	va_end(arguments);
	error(0, failure, "cannot %s", text);
	g_free(text);
	if (failure == EPERM || failure == EACCES || failure == ENOSPC)
		advise(failure);
	exit(EXIT_FAILED);
}

void write_file(const char *path, const char *format, ...)
{
	int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644);
	g_autofree char *text = NULL;
	va_list arguments;

	va_start(arguments, format);
	text = g_strdup_vprintf(format, arguments);
	va_end(arguments);
	if (fd < 0 || write(fd, text, strlen(text)) != (ssize_t)strlen(text) || close(fd))
		confine_fail("write %s", path);
}

/* glibc declares neither capget() nor capset(). */
static void call_on_capabilities(long number, struct __user_cap_data_struct *sets)
{
	if (syscall(number, &(struct __user_cap_header_struct){ _LINUX_CAPABILITY_VERSION_3 },
		    sets))
		confine_fail("get the capabilities that the hosts need");
}

static bool is_privileged(void)
{
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = { 0 };

	call_on_capabilities(SYS_capget, sets);
	return (sets[0].effective & needed) == needed;
}

/* Programs do not run as root, so only ambient capabilities survive their exec(). */
static void make_capabilities_ambient(void)
{
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = { 0 };

	call_on_capabilities(SYS_capget, sets);
	sets[0].inheritable = needed;
	call_on_capabilities(SYS_capset, sets);
	for (unsigned long capability = 0; capability < 32; capability++)
		if (needed >> capability & 1 &&
		    prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, capability, 0L, 0L))
			confine_fail("pass capabilities to the command");
}

static void enter_user_namespace(void)
{
	uid_t user = geteuid();
	gid_t group = getegid();

	if (unshare(CLONE_NEWUSER))
		confine_fail("make a user namespace");
	write_file("/proc/self/setgroups", "deny");
	write_file("/proc/self/uid_map", "%u %u 1", user, user);
	write_file("/proc/self/gid_map", "%u %u 1", group, group);
	make_capabilities_ambient();
}

void confine(void)
{
	if (!is_privileged())
		enter_user_namespace();
	if (unshare(CLONE_NEWNS | CLONE_NEWNET | CLONE_NEWPID | CLONE_NEWUTS | CLONE_NEWIPC))
		confine_fail("make namespaces for the hosts");
}
