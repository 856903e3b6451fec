#include "isolation/rebind.h"

#include <dlfcn.h>
#include <gnu/lib-names.h>
#include <string.h>
#include <sys/mman.h>

#include "isolation/dependency.h"
#include "isolation/elf_file.h"

struct rebinding {
	void *root, *libc;	       /* handles */
	const struct link_map *object; /* the root, or a library that was loaded for it */
};

static const struct link_map *object_of(void *handle)
{
	const struct link_map *object = NULL;

	dlinfo(handle, RTLD_DI_LINKMAP, &object);
	return object;
}

/* Programs replace the C library's calls, such as malloc(), on purpose. */
static bool is_in_libc(const struct rebinding *rebinding, const char *name)
{
	return dlsym(rebinding->libc, name);
}

static int rebind_slot(const struct elf_relocation *relocation, void *argument)
{
	const struct rebinding *rebinding = argument;
	void **slot = (void **)(rebinding->object->l_addr + relocation->offset);

	if (relocation->kind == ELF_SLOT && dlsym(RTLD_DEFAULT, relocation->name) &&
	    !is_in_libc(rebinding, relocation->name))
		*slot = dlsym(rebinding->root, relocation->name) ?: *slot;
	return 0;
}

/* The dynamic linker lists objects in the order in which it loaded them. */
static bool was_loaded_after(const struct link_map *object, const struct link_map *other)
{
	while ((object = object->l_prev) && object != other)
		continue;
	return object;
}

static int rebind_tree(struct rebinding rebinding);

/* NOLINTNEXTLINE(misc-no-recursion): each call is for a later object than the last */
static int rebind_needed(struct rebinding rebinding, const char *soname)
{
	void *handle = dlopen(soname, RTLD_LAZY | RTLD_NOLOAD);
	const struct link_map *parent = rebinding.object;

	if (!handle)
		return 0;
	rebinding.object = object_of(handle);
	dlclose(handle);
	return was_loaded_after(rebinding.object, parent) ? rebind_tree(rebinding) : 0;
}

/* NOLINTNEXTLINE(misc-no-recursion) */
static int rebind_tree(struct rebinding rebinding)
{
	const struct link_map *object = rebinding.object;
	struct elf_file file;
	int err = elf_open(&file, object->l_name);

	if (err)
		return err;
	err = elf_protect_relro(&file, object->l_addr, PROT_READ | PROT_WRITE);
	if (!err)
		err = elf_each_relocation(&file, rebind_slot, &rebinding);
	elf_protect_relro(&file, object->l_addr, PROT_READ);
	for (const ElfW(Dyn) *entry = object->l_ld; entry->d_tag != DT_NULL && !err; entry++)
		if (entry->d_tag == DT_NEEDED)
			err = rebind_needed(rebinding, elf_symbols(&file, SHT_DYNSYM).names +
							       entry->d_un.d_val);
	elf_close(&file);
	return err;
}

void *rebind_open(const char *soname)
{
	void *library = dependency_open(soname, RTLD_NOW | RTLD_NOLOAD);

	if (library)
		return library;
	library = dependency_open(soname, RTLD_NOW | RTLD_LOCAL);
	if (library && rebind_tree((struct rebinding){ library, dlopen(LIBC_SO, RTLD_LAZY),
						       object_of(library) })) {
		dlclose(library);
		library = NULL;
	}
	/* A name that was not found must not become the program's next dlerror(). */
	dlerror();
	return library;
}

struct redirection {
	uintptr_t load_address;
	const struct import *imports;
};

static int redirect_slot(const struct elf_relocation *relocation, void *argument)
{
	const struct redirection *redirection = argument;

	if (relocation->kind != ELF_SLOT)
		return 0;
	for (const struct import *import = redirection->imports; import->name; import++)
		if (strcmp(relocation->name, import->name) == 0)
			*(void **)(redirection->load_address + relocation->offset) =
				import->replacement;
	return 0;
}

int rebind_imports(const char *path, uintptr_t load_address, const struct import *imports)
{
	struct elf_file file;
	int err = elf_open(&file, path);

	if (err)
		return err;
	err = elf_protect_relro(&file, load_address, PROT_READ | PROT_WRITE);
	if (!err)
		err = elf_each_relocation(&file, redirect_slot,
					  &(struct redirection){ load_address, imports });
	elf_protect_relro(&file, load_address, PROT_READ);
	elf_close(&file);
	return err;
}
