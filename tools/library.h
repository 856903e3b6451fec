/* Choosing between the software device and real ones, and finding the library for each. */
#pragma once

#include "command.h"
#include "probe/probe.h"

enum { OPTION_DEVICE = 256, OPTION_CM, OPTION_FIRST_FREE };

/* The parser for --device and --cm, which a subcommand lists among its argp children. */
extern const struct argp device_argp;

struct choice {
	bool is_real;
	const char *reason;
	bool ignores_hardware; /* there is a real device, but it cannot be used */
	bool has_own_cm;       /* as the software device always has */
};

struct choice library_choose(void);

/* The full path of one of our libraries, which the caller frees. */
char *library_find(const char *subdirectory, const char *name);
char *library_find_chosen(void);

/* Load the chosen library into this process, and then the probe module that uses it. */
const struct probe *library_load(void);
