/* The files in which the hosts differ from the machine, and from each other. All are in memory. */
#pragma once

#include "host.h"

/* The first of these leads the PATH. The second is a remote shell, for what takes no arguments. */
#define HOSTS_BIN HOSTS_DIRECTORY "/bin"
#define HOSTS_REMOTE_SHELL HOSTS_BIN "/urcm-rsh"

/* In the run's mount namespace, which each host's is then copied from. */
void mounts_make_common(struct cluster cluster);

/* In the new namespaces of @host. */
void mounts_make_own(unsigned host);
