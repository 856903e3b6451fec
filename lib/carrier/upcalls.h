/* What the carriers tell the layers above them, besides packets. lib/process defines these. */
#pragma once

#include "carrier/carrier.h"

/* A process of this host has died, or another host's UDP port is closed. Holds the control lock. */
void process_peer_gone(const struct path *path);

/* A CM message has come by UDP, and may be for another process. Holds the control lock. */
void process_dispatch_mad(const struct packet *packet, const struct path *from);

/* Whether we listen by UDP at the local address of @path, and so take forwarded packets for it. */
bool process_is_exposed_at(const struct path *path);
