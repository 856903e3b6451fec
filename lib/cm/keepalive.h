/*
 * Finding out that an idle connection's peer is gone, where the carrier does not tell us.
 *
 * The protocol has no message for it, but every CM answers a DREQ that matches no connection. So a
 * probe is a DREQ under an id that is not quite ours. Any CM's DREP shows that its host is alive;
 * one of ours knows a probe by its private data, and also says whether the connection is.
 */
#pragma once

#include "cm/cm.h"

/* Wait for the next probe, if the connection is established and wants them. */
void keepalive_start(struct cm_conn *conn);

/* The timer has fired. Returns false if the peer has been silent for too long. */
bool keepalive_probe(struct cm_conn *conn);

/* The id that a probe is sent under, from the real one; and the other way. */
static inline uint32_t keepalive_id(uint32_t id)
{
	return id ^ 1U << (COMM_ID_INDEX_BITS - 1);
}

bool keepalive_is_probe(const struct mad *dreq);

/* Make the DREP for a probe say that there is no such connection; and ask whether one does. */
void keepalive_deny(struct mad *drep);
bool keepalive_is_denial(const struct mad *drep);
