/* Redirecting libc's calls from the devices' nodes and sysfs directories to our own tree. */
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <glob.h>
#include <stdarg.h>
#include <string.h>
#include <sys/types.h>

#include "preload/paths/tree.h"
#include "preload/replace.h"

/* Small, since programs open files on small stacks too. */
enum { MAX_REDIRECTED = 512 };

static bool is_under(const char *path, const char *directory)
{
	size_t length = strlen(directory);

	return strncmp(path, directory, length) == 0 && (path[length] == '/' || !path[length]);
}

/* Returns @path, or for a device's path @buffer with the tree's root before it. Keeps errno. */
static const char *redirect(const char *path, char buffer[MAX_REDIRECTED])
{
	int saved_errno;
	bool is_redirected;

	if (!path ||
	    !(is_under(path, "/dev/infiniband") || is_under(path, "/sys/class/infiniband") ||
	      is_under(path, "/sys/class/infiniband_verbs")))
		return path;
	saved_errno = errno;
	is_redirected = tree_find(buffer, strstr(path, "/counters")) &&
			strlen(buffer) + strlen(path) < MAX_REDIRECTED;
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
/* clang-format on */

/*
 * The calls that walk directories and report paths. They walk our tree, and its root is removed
 * from each path that they report, so that the program sees the paths that it asked for.
 */

typedef int glob_call(const char *pattern, int flags, void *on_error, glob_t *found);

static int glob_in_tree(glob_call *next, const char *pattern, int flags, void *on_error,
			glob_t *found)
{
	size_t earlier = flags & GLOB_APPEND ? found->gl_pathc : 0, root_length;
	char buffer[MAX_REDIRECTED];
	int result;

	if (redirect(pattern, buffer) == pattern)
		return next(pattern, flags, on_error, found);
	root_length = strlen(buffer) - strlen(pattern);
	result = next(buffer, flags, on_error, found);
	for (size_t i = earlier; !result && i < found->gl_pathc; i++) {
		char *path = found->gl_pathv[found->gl_offs + i];

		memmove(path, path + root_length, strlen(path + root_length) + 1);
	}
	return result;
}

REPLACE(int, glob, const char *pattern, int flags, void *on_error, glob_t *found)
{
	return glob_in_tree(NEXT(glob), pattern, flags, on_error, found);
}

REPLACE(int, glob64, const char *pattern, int flags, void *on_error, glob_t *found)
{
	return glob_in_tree(NEXT(glob64), pattern, flags, on_error, found);
}

typedef int nftw_visitor(const char *path, const void *status, int type, struct FTW *position);
typedef int ftw_visitor(const char *path, const void *status, int type);

/* The walk that this thread is in. A visitor has no argument through which it could be passed. */
static _Thread_local struct walk {
	nftw_visitor *nftw_visit;
	ftw_visitor *ftw_visit;
	size_t root_length;
} current;

static int visit_for_nftw(const char *path, const void *status, int type, struct FTW *position)
{
	struct walk walk = current;
	struct FTW shifted = { position->base - (int)walk.root_length, position->level };
	int result = walk.nftw_visit(path + walk.root_length, status, type, &shifted);

	/* The visitor may have started a walk of its own. */
	current = walk;
	return result;
}

static int visit_for_ftw(const char *path, const void *status, int type)
{
	struct walk walk = current;
	int result = walk.ftw_visit(path + walk.root_length, status, type);

	current = walk;
	return result;
}

/* Defines @name, which is like @kind. Its parameters start with a path and a visitor. */
#define REPLACE_WALK(name, kind, parameters, arguments)                                            \
	REPLACE(int, name, const char *path, kind##_visitor *visit, UNWRAP parameters)             \
	{                                                                                          \
		char buffer[MAX_REDIRECTED];                                                       \
                                                                                                   \
		if (redirect(path, buffer) == path)                                                \
			return NEXT(name)(path, visit, UNWRAP arguments);                          \
		current = (struct walk){ .kind##_visit = visit,                                    \
					 .root_length = strlen(buffer) - strlen(path) };           \
		return NEXT(name)(buffer, visit_for_##kind, UNWRAP arguments);                     \
	}

/* clang-format off */
REPLACE_WALK(nftw,   nftw, (int fd_limit, int flags), (fd_limit, flags))
REPLACE_WALK(nftw64, nftw, (int fd_limit, int flags), (fd_limit, flags))
REPLACE_WALK(ftw,    ftw,  (int fd_limit),            (fd_limit))
REPLACE_WALK(ftw64,  ftw,  (int fd_limit),            (fd_limit))
