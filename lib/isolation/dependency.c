#include "isolation/dependency.h"

#include <dlfcn.h>
#include <libgen.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>

/* packaging/make-binary sets this. */
#ifndef IS_BUNDLED
#define IS_BUNDLED 0
#endif

/*
 * A bundled library has urcm- before its SONAME, so the dynamic linker never gives it to a program
 * that asks for the system's. Our RUNPATH would not find it behind a sanitizer's dlopen().
 */
static char *find_bundled(const char *soname)
{
	const struct link_map *self;
	char *own_path, *path;

	if (!dladdr1((void *)find_bundled, &(Dl_info){ 0 }, (void **)&self, RTLD_DL_LINKMAP))
		return NULL;
	/*
	 * liburcm-paths replaces realpath(), and so may get libc's oldest, which allocates nothing.
	 */
	own_path = malloc(PATH_MAX);
	if (!own_path || !realpath(*self->l_name ? self->l_name : "/proc/self/exe", own_path) ||
	    asprintf(&path, "%s/%sbundled/urcm-%s", dirname(own_path),
		     *self->l_name ? "" : "../lib/urcm/", soname) < 0)
		path = NULL;
	free(own_path);
	return path;
}

void *dependency_open(const char *soname, int flags)
{
	char *bundled = IS_BUNDLED ? find_bundled(soname) : NULL;
	void *library = dlopen(bundled ?: soname, flags);

	free(bundled);
	return library;
}
