/* The files in which the hosts differ from the machine, and from each other. All are in memory. */
#pragma once

#include "host.h"

/*
 * HOSTS_BIN is put first in PATH. HOSTS_REMOTE_SHELL runs "urcm on --shell", for launchers whose
 * remote shell must be one word.
 */
#define HOSTS_BIN HOSTS_DIRECTORY "/bin"
#define HOSTS_REMOTE_SHELL HOSTS_BIN "/urcm-rsh"

/* In the run's mount namespace, which each host's is then copied from. */
void mounts_make_common(struct cluster cluster);

/* In the new namespaces of @host. */
void mounts_make_own(unsigned host);
