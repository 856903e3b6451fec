/* Keeps the table of host/addresses.h up to date, by netlink. The caller holds the engine lock. */
#pragma once

/* The loop is running. Does nothing a second time, or if the system denies us netlink. */
int monitor_start(void);
