#include "memory/patch.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <string.h>

#include "base/checkers.h"
#include "base/sys.h"
#include "base/util.h"
#include "memory/machine.h"
#include "memory/mapping.h"

enum { JUMP_BYTES = MACHINE_JUMP_WORDS * sizeof(uint64_t) };

/* Whether the function at @entry still starts as it does in its library's @file. */
static bool is_unpatched(const char *entry, const Dl_info *library, int file)
{
	char original[JUMP_BYTES];

	return pread(file, original, JUMP_BYTES, entry - (char *)library->dli_fbase) ==
		       JUMP_BYTES &&
	       memcmp(original, entry, JUMP_BYTES) == 0;
}

/* A short jump takes one store, in case other threads are calling the function. */
NOT_FOR_SANITIZERS static bool write_jump(const struct patch *patch)
{
	volatile uint64_t *entry = (uint64_t *)patch->entry;
	uint64_t code[MACHINE_JUMP_WORDS] = { entry[0], entry[1] };

	if (!machine_encode_jump(code, (uintptr_t)entry, (uintptr_t)patch->replacement))
		return false;
	entry[1] = code[1];
	entry[0] = code[0];
	__builtin___clear_cache((char *)entry, (char *)entry + JUMP_BYTES);
	checkers_code_has_changed(patch->entry, JUMP_BYTES);
	return true;
}

static int write_jumps(const struct patch *patches, size_t count, const Dl_info *library, int file)
{
	uintptr_t start = UINTPTR_MAX, end = 0;
	int err, applied = 0;

	for (size_t i = 0; i < count; i++) {
		start = MIN(start, page_down((uintptr_t)patches[i].entry));
		end = MAX(end, page_up((uintptr_t)patches[i].entry + JUMP_BYTES));
	}
	err = (int)kernel(mprotect, start, end - start, PROT_READ | PROT_WRITE | PROT_EXEC);
	if (err)
		return err;
	for (size_t i = 0; i < count; i++)
		applied += is_unpatched(patches[i].entry, library, file) && write_jump(&patches[i]);
	kernel(mprotect, start, end - start, PROT_READ | PROT_EXEC);
	return applied;
}

/* The library stays open, so that the entries stay valid. */
static bool find_entries(const char *soname, struct patch *patches, size_t count)
{
	void *library = dlopen(soname, RTLD_LAZY | RTLD_NOLOAD);
	size_t found = 0;

	while (library && found < count &&
	       (patches[found].entry = dlsym(library, patches[found].name)))
		found++;
	/* The program must not be given our error. */
	if (found < count)
		dlerror();
	return found == count;
}

int patch_library(const char *soname, struct patch *patches, size_t count)
{
	Dl_info library;
	int result, file;

	if (!find_entries(soname, patches, count) || !dladdr(patches[0].entry, &library))
		return -ENOENT;
	file = sys(openat, AT_FDCWD, library.dli_fname, O_RDONLY | O_CLOEXEC);
	if (file < 0)
		return file;
	result = write_jumps(patches, count, &library, file);
	sys(close, file);
	return result;
}
