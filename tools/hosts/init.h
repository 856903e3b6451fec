/*
 * Process 1 of a run of urcm hosts. It holds the hosts' namespaces and carries out urcm inject.
 * When it ends, the kernel kills every other process of the run.
 */
#pragma once

#include "host.h"

/* Start the hosts, write a byte to @ready_fd, and serve them until the parent ends. */
_Noreturn void init_main(struct cluster cluster, int ready_fd);
