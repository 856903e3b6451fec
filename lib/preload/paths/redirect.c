/* Sends the calls that name the device's node or its sysfs directory to our own tree. */
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "preload/paths/tree.h"
#include "preload/replace.h"

/* Small, since programs open files on small stacks too. */
enum { MAX_REDIRECTED = 512 };

static bool is_under(const char *path, const char *directory)
{
	size_t length = strlen(directory);

	return strncmp(path, directory, length) == 0 && (path[length] == '/' || !path[length]);
}

static const char *redirect(const char *path, char *buffer)
{
	int saved_errno = errno;
	const char *root = path && (is_under(path, "/dev/infiniband") ||
				    is_under(path, "/sys/class/infiniband"))
				   ? tree_root()
				   : NULL;

	errno = saved_errno;
	return root && snprintf(buffer, MAX_REDIRECTED, "%s%s", root, path) < MAX_REDIRECTED
		       ? buffer
		       : path;
}

/* A call with a parameter named path. What its other pointers point to is no matter here. */
#define REDIRECT(type, name, parameters, arguments)                                                \
	REPLACE(type, name, UNWRAP parameters)                                                     \
	{                                                                                          \
		char buffer[MAX_REDIRECTED];                                                       \
                                                                                                   \
		path = redirect(path, buffer);                                                     \
		return NEXT(name)(UNWRAP arguments);                                               \
	}

/* The same, for one whose flags say whether a mode follows them. */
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
REDIRECT(void *,  fopen,          (PATH, const char *mode),              (path, mode))
REDIRECT(void *,  fopen64,        (PATH, const char *mode),              (path, mode))
REDIRECT(void *,  opendir,        (PATH),                                (path))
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
REDIRECT(char *,  __realpath_chk, (PATH, char *out, size_t size),        (path, out, size))
REDIRECT(char *,  realpath,       (PATH, char *out),                     (path, out))

/* What programs that were built before glibc 2.33 call for stat(). */
REDIRECT(int,     __xstat,        (int version, PATH, void *out),        (version, path, out))
REDIRECT(int,     __xstat64,      (int version, PATH, void *out),        (version, path, out))
