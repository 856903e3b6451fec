/* The doctor's last check: a connection between this process and a second one. */
#pragma once

#include "probe/probe.h"

/*
 * Start "urcm ping --server" at @host, ping it with @probe, and report the outcome. If that fails,
 * or @host is empty because an earlier check has failed, report the limits that may be the cause.
 */
void self_test(const struct probe *probe, const char *host, report_fn *report);
