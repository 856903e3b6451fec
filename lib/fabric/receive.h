/* Handing each packet that arrives, by a link or from the wire, to its QP or to the CM. */
#pragma once

#include "fabric/fabric.h"
#include "runtime/polling.h"

/* What fabric_init() gives to the layers below. */
extern const struct shard_ops receive_shard_ops;
extern const struct peers_ops receive_peers_ops;
extern const struct udp_receiver_ops receive_udp_ops;

/* Whether a packet that arrived by @from was sent by the peer at the end of @path. */
bool fabric_is_from(const struct fabric_shard *shard, const struct path *path,
		    const struct path *from);

/*
 * Receive all that a QP of this host has sent to one of ours. Their link is not the CM's if either
 * is in another shard, and a disconnect must not overtake data. The caller holds the main lock.
 */
void fabric_drain(struct fabric *fabric, uint32_t local_qpn, uint32_t remote_qpn);
