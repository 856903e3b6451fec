/* The congestion windows of the hosts that one shard's QPs send to. */
#pragma once

#include "base/table.h"
#include "transport/cwnd.h"
#include "wire/gid.h"

/* NULL if memory is short. */
struct cwnd *cwnd_get(struct table *by_host, const union ibv_gid *host);

/* Takes NULL. */
void cwnd_put(struct table *by_host, struct cwnd *cwnd);
