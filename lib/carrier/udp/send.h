/*
 * The carrier to other hosts: RoCEv2 by UDP. A shard queues packets until its lock is released.
 * Those that follow one another to one place go through the kernel as one datagram, which it splits
 * (GSO). A busy server's answers wait a little longer: see carrier/udp/cork.h.
 */
#pragma once

#include "carrier/carrier.h"

/* Its receive function is left for the owner to set. */
extern const struct carrier udp_carrier;

/* The rest hold the shard's lock. @qp has received a message, which its program may answer. */
void udp_expect_answer(struct endpoint *qp);

/* Send what is corked: before the program waits, or the news of a QP's end could overtake it. */
void udp_uncork(struct shard *shard);

/* The first sends all that waits, unless that takes over a second. */
void udp_drain_queue(struct shard *shard);
void udp_discard_queue(struct shard *shard);
