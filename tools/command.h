/* What the subcommands of urcm share. A failure ends the process, with a message. */
#pragma once

#include <argp.h>
#include <glib.h>
#include <stdbool.h>

/* The last three are those of env(1), since a program under urcm run is unlikely to use them. */
enum { EXIT_USAGE = 2, EXIT_FAILED = 125, EXIT_CANNOT_RUN = 126, EXIT_NOT_FOUND = 127 };

/* In each, argv[0] is the subcommand's full name, such as "urcm run". */
int run_main(int argc, char **argv);
int hosts_main(int argc, char **argv);
int on_main(int argc, char **argv);
int inject_main(int argc, char **argv);
int ls_main(int argc, char **argv);
int ping_main(int argc, char **argv);
int doctor_main(int argc, char **argv);

/* argp_parse(), with the options that every command has. */
void parse_arguments(const struct argp *argp, int argc, char **argv, void *input);

/* A whole number for the argument @name. Anything else is a usage error. */
unsigned parse_count(struct argp_state *state, const char *name, const char *text, unsigned least,
		     unsigned most);
