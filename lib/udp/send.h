/*
 * Sending on the wire. Packets are queued until the engine lock is released, and those that follow
 * one another to one place go through the kernel as one datagram, which it splits.
 */
#pragma once

#include "udp/socket.h"

/* Room for a packet, which udp_commit() queues. */
uint8_t *udp_reserve(struct udp_sender *sender, const struct path *to, size_t size);
void udp_commit(bool is_ack);

/*
 * While it is allowed, a lone ACK is held back if the program tends to send an answer that it can
 * leave with. Whoever allows it has to release it before long.
 */
void udp_allow_holding(bool is_allowed);
void udp_release_ack(void);

/* In the child of a fork. */
void udp_forget_ack(void);
