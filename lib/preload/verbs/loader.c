/*
 * Gives the software device to a program that loads libibverbs or librdmacm with dlopen(). A lookup
 * in such a handle ignores LD_PRELOAD, so the handle itself has to be one of ours.
 */
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "preload/replace.h"

/*
 * dlopen() uses the RUNPATH and $ORIGIN of the object that contains its return address. So ours
 * must jump to the real one and not call it, whatever the build's optimisation and sanitizers.
 */
#ifdef __clang__
#define ALLOW_TAIL_CALLS __attribute__((no_sanitize("address", "thread", "undefined")))
#define TAIL_CALL __attribute__((musttail))
#else
#define ALLOW_TAIL_CALLS                                                                           \
	__attribute__((optimize("O2", "optimize-sibling-calls"),                                   \
		       no_sanitize("address", "thread", "undefined")))
#define TAIL_CALL
#endif

typedef void *dlopen_call(const char *name, int flags);

static NOINLINE dlopen_call *real_dlopen(void)
{
	return NEXT_LIKE(dlopen, dlopen_call);
}

/* Matches STEM.so with any version after it, and STEM-HASH.so, as in Python's wheels. */
static NOINLINE bool is_library(const char *name, const char *stem)
{
	const char *rest = name ? basename(name) : "";

	if (strncmp(rest, stem, strlen(stem)) != 0)
		return false;
	rest += strlen(stem);
	if (rest[0] == '-')
		rest += 1 + strspn(rest + 1, "0123456789abcdef");
	return strcmp(rest, ".so") == 0 || strncmp(rest, ".so.", strlen(".so.")) == 0;
}

/* The directories in which dlopen() searches for the object at @address. The caller frees them. */
static Dl_serinfo *search_path_of(const void *address)
{
	Dl_serinfo size, *path;
	void *object;

	if (!dladdr1(address, &(Dl_info){ 0 }, &object, RTLD_DL_LINKMAP) ||
	    dlinfo(object, RTLD_DI_SERINFOSIZE, &size))
		return NULL;
	path = malloc(MAX(size.dls_size, sizeof(size)));
	if (path) {
		*path = size;
		dlinfo(object, RTLD_DI_SERINFO, path);
	}
	return path;
}

/* How many of @theirs come before the directories with which both lists end. */
static unsigned count_own_directories(const Dl_serinfo *theirs, const Dl_serinfo *ours)
{
	const Dl_serpath *their_path = theirs->dls_serpath, *our_path = ours->dls_serpath;
	unsigned count = theirs->dls_cnt;

	for (unsigned left = ours->dls_cnt; count && left; count--, left--)
		if (strcmp(their_path[count - 1].dls_name, our_path[left - 1].dls_name) != 0)
			break;
	return count;
}

static void *open_in(const char *directory, const char *name, int flags)
{
	char *path;
	void *library;

	if (asprintf(&path, "%s/%s", directory, name) < 0)
		return NULL;
	library = real_dlopen()(path, flags);
	free(path);
	return library;
}

/* Load the file that dlopen() would have found for @caller, whose RUNPATH is not ours. */
static void *open_for(const void *caller, const char *name, int flags)
{
	void *library = strchr(name, '/') ? NULL : real_dlopen()(name, flags | RTLD_NOLOAD);
	Dl_serinfo *theirs = library || strchr(name, '/') ? NULL : search_path_of(caller);
	Dl_serinfo *ours = theirs ? search_path_of((const void *)open_for) : NULL;
	unsigned count = ours ? count_own_directories(theirs, ours) : 0;

	for (const Dl_serpath *next = count ? theirs->dls_serpath : NULL; !library && count;
	     count--)
		library = open_in(next++->dls_name, name, flags);
	free(ours);
	free(theirs);
	return library ? library : real_dlopen()(name, flags);
}

/* The shim is found from this library's own path, in a build tree or an installed one. */
static void *open_shim(int flags)
{
	char *directory;
	void *shim;
	Dl_info self;

	dladdr((const void *)open_shim, &self);
	directory = strndup(self.dli_fname, basename(self.dli_fname) - self.dli_fname);
	if (!directory)
		return NULL;
	shim = open_in(directory, "../verbs/.libs/libibverbs.so", flags);
	if (!shim)
		shim = open_in(directory, "verbs/libibverbs.so", flags);
	free(directory);
	return shim;
}

/*
 * The library that the program asked for is loaded first, and stays. The shim then takes its other
 * calls from that copy, and the program's vendor libraries find the private symbols that they need.
 */
static NOINLINE void *open_verbs(const void *caller, const char *name, int flags)
{
	/* Only a development package has the name without a version. */
	if (strcmp(name, "libibverbs.so") == 0)
		name = "libibverbs.so.1";
	/* $ORIGIN would be our directory here, so the failure of such a name means nothing. */
	if (!open_for(caller, name, flags) && !strchr(name, '$'))
		return NULL;
	return open_shim(flags & ~RTLD_NOLOAD);
}

ALLOW_TAIL_CALLS dlopen_call replaced_dlopen;

REPLACE(void *, dlopen, const char *name, int flags)
{
	if (is_library(name, "libibverbs"))
		return open_verbs(__builtin_return_address(0), name, flags);
	/* Our library is preloaded under this SONAME. */
	if (is_library(name, "librdmacm"))
		name = "librdmacm.so.1";
	TAIL_CALL return real_dlopen()(name, flags);
}
