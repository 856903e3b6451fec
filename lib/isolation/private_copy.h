/*
 * Our own copies of the libraries that we depend on.
 *
 * The dynamic linker gives a process one set of names. libev and libevent both define event_add(),
 * so linking libevent would crash a program that uses libev: each would get the other's function. A
 * program that uses libevent itself would share its global settings with us. The linker has no safe
 * remedy. AddressSanitizer refuses RTLD_DEEPBIND, and before glibc 2.34 dlmopen() can bring a
 * second libpthread, which takes over the first one's signals.
 *
 * So we map the library's file ourselves, and the linker never knows of the copy. Its calls go to
 * itself and to the C library, and only its memory comes from the program's allocator. This suits
 * a plain library: one that needs no other, and has no constructors, thread-local data or text
 * relocations.
 */
#pragma once

#include "isolation/elf_file.h"

/* A function of ours that the copy calls in place of the C library's. */
struct substitute {
	const char *name;
	void *function;
};

/* Its owner sets the first two members, and zeroes the rest. */
struct private_copy {
	const char *soname;
	const struct substitute *substitutes; /* NULL, or a list that ends with an empty entry */
	uint8_t *image;			      /* NULL until it is loaded */
	struct elf_symbols symbols;
};

/*
 * Call this from a constructor: later the program may have changed its root directory, or have no
 * descriptor to spare. A library that cannot be loaded is a broken installation. That ends the
 * process with a message and status 127, as it would if the library were linked.
 */
void private_copy_load(struct private_copy *copy);

/* Never fails. It loads the library, if another library's constructor calls us before ours runs. */
void *private_copy_find(struct private_copy *copy, const char *name);

/* Defines @name, hidden from the program, as a call of the function of that name in @copy. */
/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are parts of a declaration */
#define FORWARD(copy, type, name, parameters, ...)                                                 \
	type name parameters                                                                       \
	{                                                                                          \
		static __typeof__(name) *_Atomic function;                                         \
                                                                                                   \
		if (!function)                                                                     \
			atomic_exchange(&function, private_copy_find(&copy, #name));               \
		return function(__VA_ARGS__);                                                      \
	}
/* NOLINTEND(bugprone-macro-parentheses) */
