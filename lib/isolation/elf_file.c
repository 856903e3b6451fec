#include "isolation/elf_file.h"

#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/mman.h>

#include "base/sys.h"

/* Each architecture has its own numbers for the same four relocations. */
static const struct {
	unsigned relative, pointer, data_slot, call_slot;
} types = {
#if defined __x86_64__
	R_X86_64_RELATIVE, R_X86_64_64, R_X86_64_GLOB_DAT, R_X86_64_JUMP_SLOT
#elif defined __i386__
	R_386_RELATIVE, R_386_32, R_386_GLOB_DAT, R_386_JMP_SLOT
#elif defined __aarch64__
	R_AARCH64_RELATIVE, R_AARCH64_ABS64, R_AARCH64_GLOB_DAT, R_AARCH64_JUMP_SLOT
#elif defined __arm__
	R_ARM_RELATIVE, R_ARM_ABS32, R_ARM_GLOB_DAT, R_ARM_JUMP_SLOT
#elif defined __powerpc64__ && _CALL_ELF == 2
	R_PPC64_RELATIVE, R_PPC64_ADDR64, R_PPC64_GLOB_DAT, R_PPC64_JMP_SLOT
#elif defined __s390x__
	R_390_RELATIVE, R_390_64, R_390_GLOB_DAT, R_390_JMP_SLOT
#elif defined __riscv && __riscv_xlen == 64
	R_RISCV_RELATIVE, R_RISCV_64, R_RISCV_64, R_RISCV_JUMP_SLOT
#else
#error "add this architecture's relocation types"
#endif
};

/* <elf.h> has SHT_RELR only since glibc 2.36. */
enum { SECTION_PACKED_RELOCATIONS = 19 };

#define RELOCATION_TYPE _ElfW(ELF, __ELF_NATIVE_CLASS, R_TYPE)
#define RELOCATION_SYMBOL _ElfW(ELF, __ELF_NATIVE_CLASS, R_SYM)

/* The file */

int elf_open(struct elf_file *file, const char *path)
{
	int fd = sys(openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC), size;
	const ElfW(Ehdr) * header;

	*file = (struct elf_file){ fd };
	if (fd < 0)
		return fd;
	size = sys(lseek, fd, 0L, SEEK_END);
	header = mmap(NULL, size, PROT_READ, MAP_PRIVATE, fd, 0);
	if (header == MAP_FAILED) {
		int err = -errno;

		sys(close, fd);
		return err;
	}
	*file = (struct elf_file){ fd, (const uint8_t *)header, size };
	file->segments = (const void *)(file->bytes + header->e_phoff);
	file->sections = (const void *)(file->bytes + header->e_shoff);
	file->segment_count = header->e_phnum;
	file->section_count = header->e_shnum;
	return 0;
}

void elf_close(struct elf_file *file)
{
	munmap((void *)file->bytes, file->size);
	sys(close, file->fd);
}

const ElfW(Shdr) * elf_section(const struct elf_file *file, unsigned type)
{
	for (unsigned i = 0; i < file->section_count; i++)
		if (file->sections[i].sh_type == type)
			return &file->sections[i];
	return NULL;
}

int elf_protect_relro(const struct elf_file *file, uintptr_t load_address, int protection)
{
	uintptr_t page_mask = -(uintptr_t)getpagesize();

	for (unsigned i = 0; i < file->segment_count; i++) {
		const ElfW(Phdr) *segment = &file->segments[i];
		uintptr_t start = (load_address + segment->p_vaddr) & page_mask;
		uintptr_t end = (load_address + segment->p_vaddr + segment->p_memsz) & page_mask;

		if (segment->p_type == PT_GNU_RELRO)
			return sys(mprotect, start, end - start, protection);
	}
	return 0;
}

/* Symbols */

struct elf_symbols elf_symbols(const struct elf_file *file, unsigned type)
{
	const ElfW(Shdr) *table = elf_section(file, type);

	if (!table)
		return (struct elf_symbols){ 0 };
	return (struct elf_symbols){
		.entries = (const void *)(file->bytes + table->sh_offset),
		.count = table->sh_size / sizeof(ElfW(Sym)),
		.names = (const char *)file->bytes + file->sections[table->sh_link].sh_offset,
	};
}

uintptr_t elf_find_function(const struct elf_symbols *symbols, const char *name)
{
	for (size_t i = 0; i < symbols->count; i++) {
		const ElfW(Sym) *symbol = &symbols->entries[i];

		if (symbol->st_info == ELF64_ST_INFO(STB_GLOBAL, STT_FUNC) &&
		    symbol->st_shndx != SHN_UNDEF &&
		    strcmp(symbols->names + symbol->st_name, name) == 0)
			return symbol->st_value;
	}
	return 0;
}

/* Relocations */

struct walk {
	struct elf_symbols symbols;
	int (*visit)(const struct elf_relocation *relocation, void *argument);
	void *argument;
};

static enum elf_relocation_kind kind_of(unsigned type)
{
	if (type == types.relative)
		return ELF_RELATIVE;
	if (type == types.pointer)
		return ELF_POINTER;
	return type == types.data_slot || type == types.call_slot ? ELF_SLOT : ELF_UNKNOWN;
}

/* An ElfW(Rela) is an ElfW(Rel) with an addend after it. Type 0 asks for nothing. */
static int visit_entry(const struct walk *walk, const ElfW(Rel) * entry, bool has_addend)
{
	const ElfW(Sym) *symbol = &walk->symbols.entries[RELOCATION_SYMBOL(entry->r_info)];
	struct elf_relocation relocation = { .kind = kind_of(RELOCATION_TYPE(entry->r_info)),
					     .offset = entry->r_offset,
					     .symbol = symbol,
					     .name = walk->symbols.names + symbol->st_name,
					     .explicit = has_addend ? (const void *)entry : NULL };

	return RELOCATION_TYPE(entry->r_info) ? walk->visit(&relocation, walk->argument) : 0;
}

/*
 * In the packed form, an even entry is the offset of one word. An odd entry is, above its lowest
 * bit, a bitmap of the words from *@next on.
 */
static int visit_packed_entry(const struct walk *walk, uintptr_t entry, uintptr_t *next)
{
	bool is_bitmap = entry & 1;
	struct elf_relocation relocation = { ELF_RELATIVE, is_bitmap ? *next : entry };
	int err = 0;

	*next = relocation.offset + (is_bitmap ? LONG_BIT - 1 : 1) * sizeof(entry);
	for (uintptr_t bits = is_bitmap ? entry >> 1 : 1; bits && !err; bits >>= 1) {
		if (bits & 1)
			err = walk->visit(&relocation, walk->argument);
		relocation.offset += sizeof(entry);
	}
	return err;
}

static int visit_section(const struct walk *walk, const ElfW(Shdr) * section, const uint8_t *bytes)
{
	unsigned type = section->sh_type;
	uintptr_t next = 0;
	int err = 0;

	if (type != SHT_REL && type != SHT_RELA && type != SECTION_PACKED_RELOCATIONS)
		return 0;
	for (size_t at = 0; at < section->sh_size && !err; at += section->sh_entsize) {
		const void *entry = bytes + at;

		err = type == SECTION_PACKED_RELOCATIONS
			      ? visit_packed_entry(walk, *(const uintptr_t *)entry, &next)
			      : visit_entry(walk, entry, type == SHT_RELA);
	}
	return err;
}

int elf_each_relocation(const struct elf_file *file,
			int (*visit)(const struct elf_relocation *relocation, void *argument),
			void *argument)
{
	struct walk walk = { elf_symbols(file, SHT_DYNSYM), visit, argument };
	int err = walk.symbols.count ? 0 : -ENOEXEC;

	for (unsigned i = 0; i < file->section_count && !err; i++)
		if (file->sections[i].sh_flags & SHF_ALLOC)
			err = visit_section(&walk, &file->sections[i],
					    file->bytes + file->sections[i].sh_offset);
	return err;
}
