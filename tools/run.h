/* urcm run in two steps, for urcm hosts, which takes the same options. */
#pragma once

#include "command.h"

/* The parser for the options, and for the program and its arguments, which end the command line. */
extern const struct argp run_argp;

/*
 * Run the program as those options say. @before_exec may be NULL, and is called in the process that
 * then becomes the program, once for each run of --repeat or --sweep. Returns an exit status only
 * if the program cannot be run.
 */
int run_program(void (*before_exec)(void));
