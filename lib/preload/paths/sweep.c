#include "preload/paths/sweep.h"

#include <dirent.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>

#include "base/sys.h"
#include "base/util.h"

/*
 * Counters have to outlive their readers, and the processes of another PID namespace cannot be seen
 * from here. So those entries are removed only after this long without use.
 */
enum { MAX_UNUSED_S = 24 * 60 * 60 };

/* The last process to have claimed a directory. After a fork, that may be the parent. */
static _Atomic pid_t owner;

static int name_prefix(char name[SCRATCH_NAME_SIZE])
{
	return snprintf(name, SCRATCH_NAME_SIZE, "process-%u-", scratch_namespace("pid"));
}

static bool is_abandoned(const char *path, bool is_exiting)
{
	char prefix[SCRATCH_NAME_SIZE];
	int length = name_prefix(prefix);
	struct stat status;
	pid_t pid;

	if (strncmp(basename(path), prefix, length) != 0)
		return !lstat(path, &status) && time(NULL) - status.st_mtime > MAX_UNUSED_S;
	pid = (pid_t)strtol(basename(path) + length, NULL, 10);
	return pid == getpid() ? is_exiting : sys(kill, pid, 0) == -ESRCH;
}

/* Another process may be removing the same files, so a failure means nothing. */
static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *position)
{
	remove(path);
	return 0;
}

static void sweep(bool is_exiting)
{
	char path[SCRATCH_PATH_SIZE];
	DIR *directory = scratch_find("", path) ? NULL : opendir(path);
	char *name;

	if (!directory)
		return;
	name = path + strlen(path);
	for (struct dirent *entry; (entry = readdir(directory));) {
		if (entry->d_name[0] == '.' ||
		    !memccpy(name, entry->d_name, '\0', path + sizeof(path) - name))
			continue;
		if (is_abandoned(path, is_exiting))
			nftw(path, remove_entry, 1, FTW_DEPTH | FTW_PHYS);
	}
	closedir(directory);
	*name = '\0';
	rmdir(path);
}

int sweep_claim_directory(char path[SCRATCH_PATH_SIZE])
{
	char name[SCRATCH_NAME_SIZE];

	if (atomic_exchange(&owner, getpid()) != getpid())
		sweep(false);
	sprintf(name + name_prefix(name), "%d", getpid());
	return scratch_create(name, S_IFDIR, path);
}

/* The priority puts this after destructors that have none, which may still read the files. */
__attribute__((destructor(101))) static void sweep_at_exit(void)
{
	if (owner && owner == getpid())
		sweep(true);
}
