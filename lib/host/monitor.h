/* Keeps the table of the host's addresses up to date, by netlink. Calls hold the control lock. */
#pragma once

#include "host/addresses.h"

/*
 * Follow changes of addresses. The loop must be running. This does nothing a second time, or if the
 * system denies us netlink.
 */
int monitor_start(void);

/* The table is read again when it is next used, which may be in another network namespace. */
void monitor_stop(void);
