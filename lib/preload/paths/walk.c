/*
 * The libc calls that walk directories and report paths. They walk our tree, and its root is
 * removed from each path that they report, so that the program sees the paths that it asked for.
 */
#include <ftw.h>
#include <glob.h>
#include <string.h>

#include "preload/paths/redirect.h"
#include "preload/replace.h"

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
