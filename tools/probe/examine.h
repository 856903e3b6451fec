/* The doctor's checks that make RDMA calls. */
#pragma once

#include "echo.h"

/* See struct probe. */
void examine(const char *host, bool is_real, char own_host[NI_MAXHOST], report_fn *report);
