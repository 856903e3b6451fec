/*
 * Our presence on the wire, at one local address each. All calls are made under the engine lock.
 *
 * One user's processes share port 4791 of an address. The one that holds its name reads the socket,
 * and gives each of the others a copy. So when the reader goes the port stays open, and packets
 * wait in it until another has taken the name.
 */
#pragma once

#include "udp/send.h"
#include "udp/socket.h"

struct endpoint_ops {
	udp_handler *receive;
	void (*refused)(const struct path *path);
};

void endpoints_start(const struct endpoint_ops *ops);

/*
 * Be reachable at the local address of @at, from now until the process ends, and set *sender to
 * the way of sending from it. -EADDRINUSE if another user or the kernel has the port. If @at leads
 * to a group, nothing is expected back, and the port is left alone.
 */
int endpoint_open(const struct path *at, struct udp_sender **sender);

bool endpoint_is_open(const struct path *at);

/* Take over the ports that the process in @slot was reading. */
void endpoints_survive(uint16_t slot);

/* This process is ending: read no more, and leave what is in the ports to those that share them. */
void endpoints_leave(void);

/* Receive a batch from each port that we read, without waiting. */
void endpoints_serve(void);

/* Whether the loop wakes for those ports. If not, somebody has to call the above. */
void endpoints_watch(bool is_watched);
