#include "strict/symbols.h"

#include <dlfcn.h>
#include <dwarf.h>
#include <elfutils/libdwfl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "isolation/rebind.h"

/* clang-format off */
#define LIBDW_CALLS(X) \
	X(dwarf_attr) X(dwarf_child) X(dwarf_diename) X(dwarf_filesrc) X(dwarf_formudata) \
	X(dwarf_getsrcfiles) X(dwarf_haspc) X(dwarf_siblingof) X(dwarf_tag) X(dwfl_addrmodule) \
	X(dwfl_begin) X(dwfl_end) X(dwfl_lineinfo) X(dwfl_linux_proc_find_elf) \
	X(dwfl_linux_proc_report) X(dwfl_module_addrdie) X(dwfl_module_addrname) \
	X(dwfl_module_getsrc) X(dwfl_report_end)
/* clang-format on */
/* NOLINTNEXTLINE(bugprone-macro-parentheses): @name is a name to declare */
#define DECLARE(name) __typeof__(name) *name;
#define LOAD(name) libdw.is_loaded &= (libdw.name = dlsym(library, #name)) != NULL;

static struct {
	bool is_loaded;
	LIBDW_CALLS(DECLARE)
} libdw;

/* A program that has C++ names has the C++ runtime too. */
static char *(*demangle)(const char *name, char *buffer, size_t *size, int *status);

bool symbols_load(void)
{
	void *library = rebind_open("libdw.so.1");

	demangle = dlsym(RTLD_DEFAULT, "__cxa_demangle");
	dlerror();
	libdw.is_loaded = library != NULL;
	if (library) {
		LIBDW_CALLS(LOAD)
	}
	return libdw.is_loaded;
}

char *symbols_demangle(const char *name)
{
	return demangle && name && strncmp(name, "_Z", 2) == 0
		       ? demangle(name, NULL, NULL, &(int){ 0 })
		       : NULL;
}

/* The standard search for separate debug files may ask a server, so we use none. */
static int find_no_debug_file(Dwfl_Module *module, void **data, const char *name, Dwarf_Addr base,
			      const char *file, const char *link, GElf_Word crc, char **found)
{
	return -1;
}

struct symbols *symbols_open(void)
{
	static Dwfl_Callbacks callbacks = { .find_debuginfo = find_no_debug_file };
	Dwfl *dwfl;

	callbacks.find_elf = libdw.dwfl_linux_proc_find_elf;
	dwfl = libdw.is_loaded ? libdw.dwfl_begin(&callbacks) : NULL;
	if (dwfl) {
		libdw.dwfl_linux_proc_report(dwfl, getpid());
		libdw.dwfl_report_end(dwfl, NULL, NULL);
	}
	return (struct symbols *)dwfl;
}

void symbols_close(struct symbols *symbols)
{
	if (symbols)
		libdw.dwfl_end((Dwfl *)symbols);
}

static Dwarf_Word number_of(Dwarf_Die *entry, unsigned name)
{
	Dwarf_Attribute attribute;
	Dwarf_Word number = 0;

	libdw.dwarf_formudata(libdw.dwarf_attr(entry, name, &attribute), &number);
	return number;
}

struct descent {
	Dwarf_Addr address;
	Dwarf_Files *files;
	struct place *places; /* the innermost first */
	int count;
};

static void add_call_site(struct descent *descent, Dwarf_Die *call)
{
	struct place *callee = &descent->places[descent->count - 1];

	if (descent->count == MAX_INLINED)
		return;
	descent->places[descent->count++] =
		(struct place){ callee->function,
				libdw.dwarf_filesrc(descent->files,
						    number_of(call, DW_AT_call_file), NULL, NULL),
				(int)number_of(call, DW_AT_call_line) };
	callee->function = libdw.dwarf_diename(call);
}

/*
 * Returns whether a scope within @parent has the address. dwarf_getscopes() would do this, but it
 * fails on code that was inlined at link time.
 */
/* NOLINTNEXTLINE(misc-no-recursion): as deep as the program's scopes */
static bool descend(struct descent *descent, Dwarf_Die *parent)
{
	Dwarf_Die scope;

	for (int end = libdw.dwarf_child(parent, &scope); !end;
	     end = libdw.dwarf_siblingof(&scope, &scope)) {
		int tag = libdw.dwarf_tag(&scope);

		if (tag == DW_TAG_namespace && descend(descent, &scope))
			return true;
		if (libdw.dwarf_haspc(&scope, descent->address) != 1)
			continue;
		descend(descent, &scope);
		if (tag == DW_TAG_inlined_subroutine)
			add_call_site(descent, &scope);
		return true;
	}
	return false;
}

/* Much of verbs.h is inlined, so the line that the programmer wants is that of a call site. */
static int add_call_sites(Dwfl_Module *module, uintptr_t address, struct place *places)
{
	Dwarf_Addr bias = 0;
	Dwarf_Die *unit = libdw.dwfl_module_addrdie(module, address, &bias);
	struct descent descent = { address - bias, NULL, places, 1 };

	if (unit && !libdw.dwarf_getsrcfiles(unit, &descent.files, NULL))
		descend(&descent, unit);
	return descent.count;
}

int symbols_find(struct symbols *symbols, uintptr_t address, struct place places[MAX_INLINED])
{
	Dwfl_Module *module = symbols ? libdw.dwfl_addrmodule((Dwfl *)symbols, address) : NULL;
	Dwfl_Line *line = module ? libdw.dwfl_module_getsrc(module, address) : NULL;
	const char *function = module ? libdw.dwfl_module_addrname(module, address) : NULL;

	places[0] = (struct place){ function };
	if (!line)
		return 1;
	places[0].file = libdw.dwfl_lineinfo(line, NULL, &places[0].line, NULL, NULL, NULL);
	return add_call_sites(module, address, places);
}
