/* What the subcommands of urcm share. A failure ends the process, with a message. */
#pragma once

#include <argp.h>
#include <glib.h>
#include <stdbool.h>

/* The last three are as env(1) has them, so that they are unlikely to be a program's own. */
enum { EXIT_USAGE = 2, EXIT_FAILED = 125, EXIT_CANNOT_RUN = 126, EXIT_NOT_FOUND = 127 };

/* Each is given its own name, as "urcm run", and then its arguments. */
int run_main(int argc, char **argv);
int ls_main(int argc, char **argv);
int ping_main(int argc, char **argv);
int doctor_main(int argc, char **argv);

/* argp_parse(), with the options that every command has. */
void parse_arguments(const struct argp *argp, int argc, char **argv, void *input);
/* The number in an option's @text, from @least to @most. */
double parse_number(struct argp_state *state, const char *option, const char *text, double least,
		    double most);
