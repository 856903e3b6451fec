/* The doctor's checks that make RDMA calls. */
#pragma once

#include "echo.h"

void examine(struct event_base *base, const char *host, bool is_real, finding *say);
