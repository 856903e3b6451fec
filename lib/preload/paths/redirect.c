/* The libc calls that take a path, and report none. */
#include "preload/paths/redirect.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <string.h>
#include <sys/types.h>

#include "preload/paths/counter_files.h"
#include "preload/paths/tree.h"
#include "preload/replace.h"

static bool is_under(const char *path, const char *directory)
{
	size_t length = strlen(directory);

	return strncmp(path, directory, length) == 0 && (path[length] == '/' || !path[length]);
}

const char *redirect(const char *path, char buffer[MAX_REDIRECTED])
{
	int saved_errno;
	bool is_redirected;

	if (!path ||
	    !(is_under(path, "/dev/infiniband") || is_under(path, "/sys/class/infiniband") ||
	      is_under(path, "/sys/class/infiniband_verbs")))
		return path;
	saved_errno = errno;
	is_redirected = tree_find(buffer) && strlen(buffer) + strlen(path) < MAX_REDIRECTED;
	if (is_redirected && strstr(path, "/counters"))
		counter_files_refresh();
	errno = saved_errno;
	if (!is_redirected)
		return path;
	memcpy(buffer + strlen(buffer), path, strlen(path) + 1);
	return buffer;
}

/* Defines a call that has a parameter named path. Its other pointers are only passed on. */
#define REDIRECT(type, name, parameters, arguments)                                                \
	REPLACE(type, name, UNWRAP parameters)                                                     \
	{                                                                                          \
		char buffer[MAX_REDIRECTED];                                                       \
                                                                                                   \
		path = redirect(path, buffer);                                                     \
		return NEXT(name)(UNWRAP arguments);                                               \
	}

/* The same, for a call whose flags say whether a mode follows them. */
#define REDIRECT_OPEN(name, parameters, arguments)                                                 \
	REPLACE(int, name, UNWRAP parameters, ...)                                                 \
	{                                                                                          \
		char buffer[MAX_REDIRECTED];                                                       \
		va_list rest;                                                                      \
		mode_t mode;                                                                       \
                                                                                                   \
		va_start(rest, flags);                                                             \
		mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, mode_t)  \
									   : 0;                    \
		va_end(rest);                                                                      \
		path = redirect(path, buffer);                                                     \
		return NEXT(name)(UNWRAP arguments, mode);                                         \
	}

/* clang-format off */
#define PATH const char *path

REDIRECT_OPEN(open,     (PATH, int flags),         (path, flags))
REDIRECT_OPEN(open64,   (PATH, int flags),         (path, flags))
REDIRECT_OPEN(openat,   (int at, PATH, int flags), (at, path, flags))
REDIRECT_OPEN(openat64, (int at, PATH, int flags), (at, path, flags))

REDIRECT(int,     __open_2,       (PATH, int flags),                     (path, flags))
REDIRECT(int,     __open64_2,     (PATH, int flags),                     (path, flags))
REDIRECT(int,     __openat_2,     (int at, PATH, int flags),             (at, path, flags))
REDIRECT(int,     __openat64_2,   (int at, PATH, int flags),             (at, path, flags))
REDIRECT(void *,  fopen,          (PATH, const char *mode),              (path, mode))
REDIRECT(void *,  fopen64,        (PATH, const char *mode),              (path, mode))
REDIRECT(void *,  opendir,        (PATH),                                (path))
REDIRECT(int,     scandir,        (PATH, void *out, void *keep, void *order),
	 (path, out, keep, order))
REDIRECT(int,     scandir64,      (PATH, void *out, void *keep, void *order),
	 (path, out, keep, order))
REDIRECT(int,     scandirat,      (int at, PATH, void *out, void *keep, void *order),
	 (at, path, out, keep, order))
REDIRECT(int,     scandirat64,    (int at, PATH, void *out, void *keep, void *order),
	 (at, path, out, keep, order))
REDIRECT(int,     chdir,          (PATH),                                (path))
REDIRECT(int,     eaccess,        (PATH, int mode),                      (path, mode))
REDIRECT(int,     access,         (PATH, int mode),                      (path, mode))
REDIRECT(int,     euidaccess,     (PATH, int mode),                      (path, mode))
REDIRECT(int,     faccessat,      (int at, PATH, int mode, int flags),   (at, path, mode, flags))
REDIRECT(int,     stat,           (PATH, void *out),                     (path, out))
REDIRECT(int,     stat64,         (PATH, void *out),                     (path, out))
REDIRECT(int,     lstat,          (PATH, void *out),                     (path, out))
REDIRECT(int,     lstat64,        (PATH, void *out),                     (path, out))
REDIRECT(int,     fstatat,        (int at, PATH, void *out, int flags),  (at, path, out, flags))
REDIRECT(int,     fstatat64,      (int at, PATH, void *out, int flags),  (at, path, out, flags))
REDIRECT(int,     statx,          (int at, PATH, int flags, unsigned mask, void *out),
	 (at, path, flags, mask, out))
REDIRECT(ssize_t, readlink,       (PATH, char *out, size_t size),        (path, out, size))
REDIRECT(ssize_t, readlinkat,     (int at, PATH, char *out, size_t size), (at, path, out, size))
REDIRECT(ssize_t, __readlink_chk, (PATH, char *out, size_t size, size_t room),
	 (path, out, size, room))
REDIRECT(char *,  canonicalize_file_name, (PATH),                        (path))
REDIRECT(char *,  __realpath_chk, (PATH, char *out, size_t size),        (path, out, size))
REDIRECT(char *,  realpath,       (PATH, char *out),                     (path, out))

/* ls -l asks for security labels and access control lists. */
REDIRECT(ssize_t, getxattr,       (PATH, const char *key, void *out, size_t size),
	 (path, key, out, size))
REDIRECT(ssize_t, lgetxattr,      (PATH, const char *key, void *out, size_t size),
	 (path, key, out, size))
REDIRECT(ssize_t, listxattr,      (PATH, char *out, size_t size),        (path, out, size))
REDIRECT(ssize_t, llistxattr,     (PATH, char *out, size_t size),        (path, out, size))

/* What programs that were built before glibc 2.33 call for stat(). */
REDIRECT(int,     __xstat,        (int version, PATH, void *out),        (version, path, out))
REDIRECT(int,     __xstat64,      (int version, PATH, void *out),        (version, path, out))
REDIRECT(int,     __lxstat,       (int version, PATH, void *out),        (version, path, out))
REDIRECT(int,     __lxstat64,     (int version, PATH, void *out),        (version, path, out))
REDIRECT(int,     __fxstatat,     (int version, int at, PATH, void *out, int flags),
	 (version, at, path, out, flags))
REDIRECT(int,     __fxstatat64,   (int version, int at, PATH, void *out, int flags),
	 (version, at, path, out, flags))
