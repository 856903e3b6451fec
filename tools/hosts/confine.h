/* The namespaces that hold a whole run of urcm hosts, and the privileges that they take. */
#pragma once

#include <glib.h>

/*
 * Move to new mount and network namespaces. This process's children will be in a new PID namespace.
 * A user without privileges also gets a user namespace, and has the same id in it.
 */
void confine(void);

/* Exit, because @what has failed with errno. If the system has refused, say what to allow. */
G_GNUC_PRINTF(1, 2) _Noreturn void confine_fail(const char *what, ...);

/* Create or replace a small file. It may be one of /proc. */
G_GNUC_PRINTF(2, 3) void write_file(const char *path, const char *format, ...);
