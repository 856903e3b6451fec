/* Reading an ELF file. The dynamic linker has accepted it already, so it is not checked. */
#pragma once

#include <link.h>

#include "base/util.h"

struct elf_file {
	int fd;
	const uint8_t *bytes;
	size_t size;
	const ElfW(Phdr) * segments;
	const ElfW(Shdr) * sections;
	unsigned segment_count, section_count;
};

/* Returns 0 or -errno. */
int elf_open(struct elf_file *file, const char *path);
void elf_close(struct elf_file *file);

/* Returns the first section of that type, or NULL. */
const ElfW(Shdr) * elf_section(const struct elf_file *file, unsigned type);

/* A symbol table. Starts out zero, which is an empty one. */
struct elf_symbols {
	const ElfW(Sym) * entries;
	size_t count;
	const char *names;
};

/* @type is SHT_DYNSYM or SHT_SYMTAB. The table is valid until the file is closed. */
struct elf_symbols elf_symbols(const struct elf_file *file, unsigned type);

/* Where a global function is defined, as an offset from the load address; or 0. */
uintptr_t elf_find_function(const struct elf_symbols *symbols, const char *name);

/* A word that has to be filled in once the file has been loaded. */
struct elf_relocation {
	enum elf_relocation_kind {
		ELF_UNKNOWN,
		ELF_RELATIVE, /* the load address, plus the addend */
		ELF_POINTER,  /* the symbol's address, plus the addend */
		ELF_SLOT,     /* an entry of the GOT, which holds the symbol's address */
	} kind;
	uintptr_t offset;
	const ElfW(Sym) * symbol;
	const char *name;
	const ElfW(Rela) * explicit; /* has the addend; if this is NULL, the word itself has it */
};

/* Stops at the first call of @visit that does not return 0, and returns what that did. */
int elf_each_relocation(const struct elf_file *file,
			int (*visit)(const struct elf_relocation *relocation, void *argument),
			void *argument);

/* Set the protection of the pages that are read-only after relocation. Returns 0 or -errno. */
int elf_protect_relro(const struct elf_file *file, uintptr_t load_address, int protection);
