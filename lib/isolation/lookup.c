#include "isolation/lookup.h"

#include <dlfcn.h>

#include "isolation/elf_file.h"

static struct link_map *object_at(const void *address)
{
	void *object = NULL;

	return dladdr1(address, &(Dl_info){ 0 }, &object, RTLD_DL_LINKMAP) ? object : NULL;
}

static bool is_executable(const struct link_map *object)
{
	return !object->l_name[0];
}

/* dlsym() goes on to the object's dependencies, and what it finds there does not count. */
static void *find_exported(const struct link_map *object, const char *name)
{
	void *handle =
		dlopen(is_executable(object) ? NULL : object->l_name, RTLD_LAZY | RTLD_NOLOAD);
	void *function = handle ? dlsym(handle, name) : NULL;

	if (handle)
		dlclose(handle);
	return object_at(function) == object ? function : NULL;
}

static void *find_in_executable(const struct link_map *object, const char *name)
{
	struct elf_symbols symbols;
	struct elf_file file;
	uintptr_t offset;

	if (elf_open(&file, "/proc/self/exe"))
		return NULL;
	symbols = elf_symbols(&file, SHT_SYMTAB);
	offset = elf_find_function(&symbols, name);
	elf_close(&file);
	return offset ? (void *)(object->l_addr + offset) : NULL;
}

void *lookup_beside(const void *address, const char *name)
{
	const struct link_map *object = object_at(address);
	void *function = object ? find_exported(object, name) : NULL;

	if (object && !function && is_executable(object))
		return find_in_executable(object, name);
	return function;
}
