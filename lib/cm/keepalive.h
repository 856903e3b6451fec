/*
 * Detecting that the peer of an idle connection on another host is gone.
 *
 * The protocol has no keepalive message, but every CM answers a DREQ that matches no connection. A
 * probe is therefore a DREQ with one bit of our communication id flipped. Any CM's DREP shows that
 * its host is alive. urcm recognises a probe by its private data, and also says whether the
 * connection still exists. A host on which the peer was the last process to have port 4791 answers
 * with ICMP instead.
 *
 * No answer at all proves nothing, since the peer may only be stopped. So silence ends a connection
 * only if the program has set a limit.
 */
#pragma once

#include "cm/cm.h"

/* Restart the keepalive timer, if the connection is established and leads to another host. */
void keepalive_start(struct cm_conn *conn);

/* Send a probe when the timer fires. Returns false if the peer has been silent beyond the limit. */
bool keepalive_probe(struct cm_conn *conn);

/* Convert a real communication id to the one in its probes, or back. */
static inline uint32_t keepalive_id(uint32_t id)
{
	return id ^ 1U << (COMM_ID_INDEX_BITS - 1);
}

bool keepalive_is_probe(const struct mad *dreq);

/* Mark the DREP for a probe as saying "no such connection", and test for that mark. */
void keepalive_deny(struct mad *drep);
bool keepalive_is_denial(const struct mad *drep);
