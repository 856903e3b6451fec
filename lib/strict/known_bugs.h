/* Bugs in widely used programs and libraries, for which a suppression is built in. */
#pragma once

#include "strict/checks.h"

struct known_bug {
	enum strict_check check;
	const char *module; /* a glob for the file name of a program or library */
};

/* It ends with a NULL module. */
extern const struct known_bug known_bugs[];
