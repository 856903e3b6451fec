/*
 * The networks' faults. They apply to Ethernet frames, and so to every protocol. Many kernels have
 * neither netem nor nftables, so each port of a bridge is in one of three modes:
 *
 *   bridged   No fault concerns it, and the kernel forwards its frames.
 *   blocked   Its host is cut off from all others.
 *   relayed   Some of its paths have a fault. Between two such ports the bridge forwards nothing,
 *             and this process forwards, delays or drops each frame.
 */
#pragma once

#include "fault.h"
#include "links.h"

/* Returns a descriptor that is readable when switch_relay() has frames to read. */
int switch_start(struct cluster cluster);

/* Join a new host to every network, or delete its links. See links.h for the arguments. */
void switch_plug(unsigned host, int host_namespace, struct mnl_socket *inside);
void switch_unplug(unsigned host);

/* A crash isolates its hosts. */
void switch_inject(const struct target *target, const struct host_fault *fault);

/* Forward the frames that are due. Returns when the next will be, or UINT64_MAX. */
uint64_t switch_relay(void);
