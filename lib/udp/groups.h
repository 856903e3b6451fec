/*
 * Multicast groups. Each has a UDP socket, through which the kernel hands every member process of
 * the host a copy of each packet. All calls are made under the engine lock.
 */
#pragma once

#include "udp/socket.h"

enum { MAX_GROUPS = 256 };

struct membership;

/*
 * Pass what is sent to @gid on an interface to @receive. With @ifindex 0 that is an interface on
 * which we have joined already, or else the first with an address of the group's IP version.
 */
int group_join(const union ibv_gid *gid, unsigned ifindex, udp_handler *receive,
	       struct membership **membership);

/* Takes NULL. In a forked child, a membership of the parent's brings nothing until it is left. */
void group_leave(struct membership *membership);
