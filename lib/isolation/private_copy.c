#include "isolation/private_copy.h"

#include <dlfcn.h>
#include <gnu/lib-names.h>
#include <sys/mman.h>

#include "base/log.h"
#include "base/sys.h"
#include "isolation/dependency.h"

enum { EXIT_CANNOT_LINK = 127 };

static _Noreturn void give_up(const struct private_copy *copy, const char *action, const char *why)
{
	log_line("cannot %s %s: %s", action, copy->soname, why);
	_exit(EXIT_CANNOT_LINK);
}

/* dlopen() finds the file. Its copy is unloaded at once, unless the program uses it. */
static void open_file(const struct private_copy *copy, struct elf_file *file)
{
	void *handle = dependency_open(copy->soname, RTLD_LAZY | RTLD_LOCAL);
	const struct link_map *found;
	int err;

	if (!handle || dlinfo(handle, RTLD_DI_LINKMAP, &found))
		give_up(copy, "find", dlerror());
	err = elf_open(file, found->l_name);
	if (err)
		give_up(copy, "open", error_text(err));
	dlclose(handle);
}

/* Mapping */

static size_t image_size(const struct elf_file *file)
{
	size_t size = 0;

	for (unsigned i = 0; i < file->segment_count; i++)
		if (file->segments[i].p_type == PT_LOAD)
			size = MAX(size, file->segments[i].p_vaddr + file->segments[i].p_memsz);
	return size;
}

/* The image starts out as writable zeroes, so data only has to be copied into it. */
static int map_segment(uint8_t *image, const struct elf_file *file, const ElfW(Phdr) * segment)
{
	size_t in_page = segment->p_vaddr % getpagesize();
	void *mapped;

	if (segment->p_flags & PF_W) {
		memcpy(image + segment->p_vaddr, file->bytes + segment->p_offset,
		       segment->p_filesz);
		return 0;
	}
	mapped = mmap(image + segment->p_vaddr - in_page, in_page + segment->p_filesz,
		      PROT_READ | (segment->p_flags & PF_X ? PROT_EXEC : 0),
		      MAP_PRIVATE | MAP_FIXED, file->fd, (off_t)(segment->p_offset - in_page));
	return mapped == MAP_FAILED ? -errno : 0;
}

static int map_image(struct private_copy *copy, const struct elf_file *file)
{
	int err;

	copy->image = mmap(NULL, image_size(file), PROT_READ | PROT_WRITE,
			   MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	err = copy->image == MAP_FAILED ? -errno : 0;
	for (unsigned i = 0; i < file->segment_count && !err; i++)
		if (file->segments[i].p_type == PT_LOAD)
			err = map_segment(copy->image, file, &file->segments[i]);
	return err;
}

/* Linking */

struct linking {
	const struct private_copy *copy;
	const struct elf_file *file;
	void *libc;
};

/* The C library itself allocates with these, as in strdup(), so all must use the same ones. */
static bool is_allocator(const char *name)
{
	return strcmp(name, "malloc") == 0 || strcmp(name, "calloc") == 0 ||
	       strcmp(name, "realloc") == 0 || strcmp(name, "free") == 0;
}

/* NULL for what the C library lacks, which belongs to parts of the library that we do not use. */
static void *find_import(const struct linking *linking, const char *name)
{
	for (const struct substitute *each = linking->copy->substitutes; each && each->name; each++)
		if (strcmp(each->name, name) == 0)
			return each->function;
	return dlsym(is_allocator(name) ? RTLD_DEFAULT : linking->libc, name);
}

static uintptr_t target_of(const struct linking *linking, const struct elf_relocation *relocation)
{
	uintptr_t image = (uintptr_t)linking->copy->image;

	if (relocation->kind == ELF_RELATIVE)
		return image;
	if (relocation->symbol->st_shndx != SHN_UNDEF)
		return image + relocation->symbol->st_value;
	return (uintptr_t)find_import(linking, relocation->name);
}

static bool is_writable(const struct elf_file *file, uintptr_t offset)
{
	for (unsigned i = 0; i < file->segment_count; i++) {
		const ElfW(Phdr) *segment = &file->segments[i];

		if (segment->p_type == PT_LOAD && offset - segment->p_vaddr < segment->p_memsz)
			return segment->p_flags & PF_W;
	}
	return false;
}

static int relocate(const struct elf_relocation *relocation, void *argument)
{
	const struct linking *linking = argument;
	uintptr_t *word = (void *)(linking->copy->image + relocation->offset);

	if (!is_writable(linking->file, relocation->offset))
		give_up(linking->copy, "load", "it has text relocations; build it with -fPIC");
	if (relocation->kind == ELF_UNKNOWN)
		return -ENOEXEC;
	if (relocation->explicit)
		*word = relocation->explicit->r_addend;
	else if (relocation->kind == ELF_SLOT)
		*word = 0;
	*word += target_of(linking, relocation);
	return 0;
}

static int link_image(const struct private_copy *copy, const struct elf_file *file)
{
	struct linking linking = { copy, file, dlopen(LIBC_SO, RTLD_LAZY) };
	int err = linking.libc ? elf_each_relocation(file, relocate, &linking) : -ENOMEM;

	/* A name that was not found must not become the program's next dlerror(). */
	dlerror();
	return err ?: elf_protect_relro(file, (uintptr_t)copy->image, PROT_READ);
}

/* The image has the table too, and outlives the file's mapping. */
static struct elf_symbols symbols_in_image(const uint8_t *image, const struct elf_file *file)
{
	const ElfW(Shdr) *table = elf_section(file, SHT_DYNSYM);

	return (struct elf_symbols){
		.entries = (const void *)(image + table->sh_addr),
		.count = table->sh_size / sizeof(ElfW(Sym)),
		.names = (const char *)image + file->sections[table->sh_link].sh_addr,
	};
}

void private_copy_load(struct private_copy *copy)
{
	int err, saved_errno = errno;
	struct elf_file file;

	if (copy->image)
		return;
	open_file(copy, &file);
	err = map_image(copy, &file) ?: link_image(copy, &file);
	if (err)
		give_up(copy, "load", error_text(err));
	copy->symbols = symbols_in_image(copy->image, &file);
	elf_close(&file);
	errno = saved_errno;
}

void *private_copy_find(struct private_copy *copy, const char *name)
{
	uintptr_t offset;

	private_copy_load(copy);
	offset = elf_find_function(&copy->symbols, name);
	if (!offset)
		give_up(copy, "find a function in", name);
	return copy->image + offset;
}
