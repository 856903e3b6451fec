/* The carrier to other hosts: RoCEv2 by UDP. A shard queues packets until its lock is released. */
#pragma once

#include "carrier/carrier.h"

/* Its receive function is left for the owner to set. */
extern const struct carrier udp_carrier;

/* These hold the shard's lock. The first sends all that waits, unless that takes over a second. */
void udp_drain_queue(struct shard *shard);
void udp_discard_queue(struct shard *shard);
