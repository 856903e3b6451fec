/* The congestion windows of the hosts that QPs send to. The caller holds the engine lock. */
#pragma once

#include "transport/window.h"
#include "wire/gid.h"

/* NULL if memory is short. */
struct window *congestion_get(const union ibv_gid *host);

/* Takes NULL. */
void congestion_put(struct window *window);
