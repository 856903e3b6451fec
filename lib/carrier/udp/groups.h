/*
 * Multicast groups. Each has a UDP socket, through which the kernel hands every member process of
 * the host a copy of each packet. All calls hold the control lock.
 */
#pragma once

#include "carrier/udp/socket.h"

enum { MAX_GROUPS = 256 };

struct membership;

/* Close the sockets without leaving the groups, since a parent may share them. */
void groups_close(void);

/*
 * Receive what is sent to @gid on an interface. With @ifindex 0 that is an interface on which we
 * have joined already, or else the first with an address of the group's IP version.
 */
int group_join(const union ibv_gid *gid, unsigned ifindex, struct membership **membership);

/* Takes NULL, and a membership whose group groups_close() has closed. */
void group_leave(struct membership *membership);
