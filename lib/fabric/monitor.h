/* Keeps the table of fabric/host.h up to date, by netlink. The loop is running, and the lock held.
 */
#pragma once

/* Does nothing if this process is already following the changes, or the system will not tell of
 * them. */
void monitor_start(void);
