#include "mounts.h"

#include <errno.h>
#include <error.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "../command.h"
#include "confine.h"

/* On each host, this is that host's directory. */
#define OWN_DIRECTORY HOSTS_DIRECTORY "/self"

/* A replica is put together on top of this directory, and then moved to its place. */
#define STAGE "/proc"

static void make_directory(const char *path, mode_t mode)
{
	if (mkdir(path, mode))
		confine_fail("make %s", path);
}

static void make_link(const char *target, const char *path)
{
	if (symlink(target, path))
		confine_fail("make %s", path);
}

static void bind_mount(const char *source, const char *target)
{
	if (mount(source, target, NULL, MS_BIND | MS_REC, NULL))
		confine_fail("mount %s on %s", source, target);
}

static void bind_mount_if_present(const char *source, const char *target)
{
	if (access(target, F_OK) == 0)
		bind_mount(source, target);
}

static void mount_tmpfs(const char *target, const char *options)
{
	if (mount("tmpfs", target, "tmpfs", MS_NOSUID, options))
		confine_fail("mount a tmpfs on %s", target);
}

/* In a user namespace, a new proc or sysfs must have the flags of the one that is at @model. */
static void mount_like(const char *model, const char *type, const char *target)
{
	struct statvfs old = { 0 };
	unsigned long flags;

	statvfs(model, &old);
	flags = old.f_flag & (MS_RDONLY | MS_NOATIME | MS_NODIRATIME);
	if (!(old.f_flag & (ST_RELATIME | ST_NOATIME)))
		flags |= MS_STRICTATIME;
	if (mount(type, target, type, flags | MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL))
		confine_fail("mount a new %s", model);
}

/* Replicas, which let us add to a directory that is not ours */

static void stage_entry(const char *directory, const char *name)
{
	g_autofree char *original = g_build_filename(directory, name, NULL);
	g_autofree char *copy = g_build_filename(STAGE, name, NULL);
	g_autofree char *target = g_file_read_link(original, NULL);

	if (target) {
		make_link(target, copy);
		return;
	}
	if (g_file_test(original, G_FILE_TEST_IS_DIR))
		make_directory(copy, 0755);
	else
		write_file(copy, "%s", "");
	/* A device may have been unplugged since it was listed. */
	if (mount(original, copy, NULL, MS_BIND | MS_REC, NULL) && errno != ENOENT)
		confine_fail("copy %s", original);
}

/* Fill STAGE with the entries of @directory, but for those that match the regular expression. */
static void stage_replica(const char *directory, const char *left_out)
{
	g_autoptr(GRegex) pattern = g_regex_new(left_out, G_REGEX_RAW, 0, NULL);
	g_autoptr(GDir) entries = g_dir_open(directory, 0, NULL);
	const char *name;

	if (!entries)
		confine_fail("read %s", directory);
	mount_tmpfs(STAGE, "mode=755");
	while ((name = g_dir_read_name(entries)))
		if (!g_regex_match(pattern, name, 0, NULL))
			stage_entry(directory, name);
}

static void move_replica(const char *directory)
{
	if (mount(STAGE, directory, NULL, MS_MOVE, NULL))
		confine_fail("replace %s", directory);
}

static void replace_dev(void)
{
	stage_replica("/dev", "^(urcm|infiniband|shm|ptmx)$");
	make_directory(STAGE "/shm", 0755);
	make_directory(STAGE "/urcm", 0755);
	make_link(OWN_DIRECTORY "/dev/infiniband", STAGE "/infiniband");
	/* The kernel looks for pts/ beside ptmx, and within the same mount. */
	make_directory(STAGE "/urcm/machine-dev", 0755);
	bind_mount("/dev", STAGE "/urcm/machine-dev");
	if (g_file_test("/dev/ptmx", G_FILE_TEST_IS_SYMLINK))
		stage_entry("/dev", "ptmx");
	else
		make_link("urcm/machine-dev/ptmx", STAGE "/ptmx");
	move_replica("/dev");
}

static void replace_sys_class(void)
{
	stage_replica("/sys/class", "^infiniband");
	make_link(OWN_DIRECTORY "/sys/class/infiniband", STAGE "/infiniband");
	make_link(OWN_DIRECTORY "/sys/class/infiniband_verbs", STAGE "/infiniband_verbs");
	move_replica("/sys/class");
}

/* Names */

static char *list_names(struct cluster cluster)
{
	GString *text = g_string_new("127.0.0.1 localhost\n::1 localhost ip6-localhost\n");

	for (unsigned host = 1; host <= cluster.host_count; host++)
		for (unsigned network = 0; network < cluster.network_count; network++) {
			g_string_append_printf(text, HOST_IPV4, network, host);
			if (network == 0)
				g_string_append_printf(text, " " HOST_NAME, host);
			g_string_append_printf(text, " " HOST_NAME "-eth%u\n", host, network);
		}
	return g_string_free(text, false);
}

static void replace_names(struct cluster cluster)
{
	g_autofree char *names = list_names(cluster);

	if (access("/etc/hosts", F_OK)) {
		stage_replica("/etc", "^hosts$");
		write_file(STAGE "/hosts", "%s", "");
		move_replica("/etc");
	}
	write_file(HOSTS_DIRECTORY "/names", "%s", names);
	bind_mount(HOSTS_DIRECTORY "/names", "/etc/hosts");
	/* These daemons would answer for the machine, and would pass queries to its network. */
	bind_mount_if_present("/dev/null", "/var/run/nscd/socket");
	bind_mount_if_present("/dev/null", "/run/systemd/resolve/io.systemd.Resolve");
}

static void make_commands(void)
{
	g_autofree char *self = g_file_read_link("/proc/self/exe", NULL);

	if (!self)
		confine_fail("read /proc/self/exe");
	make_directory(HOSTS_BIN, 0755);
	make_link(self, HOSTS_BIN "/urcm");
	write_file(HOSTS_REMOTE_SHELL, "#!/bin/sh\nexec " HOSTS_BIN "/urcm on --shell \"$@\"\n");
	if (chmod(HOSTS_REMOTE_SHELL, 0755))
		confine_fail("make " HOSTS_REMOTE_SHELL);
}

void mounts_make_common(struct cluster cluster)
{
	/* Our mounts must not propagate to the machine. */
	if (mount(NULL, "/", NULL, MS_SLAVE | MS_REC, NULL))
		confine_fail("make the mounts private%s",
			     errno == EINVAL ? ", because / is not a mount point; bind-mount the "
					       "chroot's directory on itself"
					     : "");
	replace_dev();
	replace_sys_class();
	replace_names(cluster);
	mount_like("/proc", "proc", "/proc");
	make_commands();
	make_directory(HOSTS_DIRECTORY "/tmp", 01777);
	make_directory(HOSTS_DIRECTORY "/sysfs", 0755);
	make_directory(OWN_DIRECTORY, 0755);
}

void mounts_make_own(unsigned host)
{
	g_autofree char *directory = g_strdup_printf(HOST_DIRECTORY, host);
	g_autofree char *boot_id = g_uuid_string_random();

	bind_mount(directory, OWN_DIRECTORY);
	/* A sysfs shows the interfaces of the namespace that mounted it. */
	mount_like("/sys", "sysfs", HOSTS_DIRECTORY "/sysfs");
	bind_mount(HOSTS_DIRECTORY "/sysfs/class/net", "/sys/class/net");
	bind_mount(HOSTS_DIRECTORY "/sysfs/devices/virtual/net", "/sys/devices/virtual/net");
	/* UCX and MPI use shared memory between processes that agree on these. */
	mount_tmpfs("/dev/shm", "mode=1777");
	write_file(OWN_DIRECTORY "/boot_id", "%s\n", boot_id);
	bind_mount(OWN_DIRECTORY "/boot_id", "/proc/sys/kernel/random/boot_id");
	write_file(OWN_DIRECTORY "/hostname", HOST_NAME "\n", host);
	bind_mount_if_present(OWN_DIRECTORY "/hostname", "/etc/hostname");
}
