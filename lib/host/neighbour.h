/* Whether the next hop towards another host answers on its link, by ARP or neighbour discovery. */
#pragma once

#include "wire/path.h"

/*
 * False while the kernel lacks the hop's link-layer address; ask again later. If the kernel is not
 * looking for it yet, an empty datagram to the remote host's discard port makes it start.
 */
bool neighbour_is_known(const struct path *path);

/* Whether the next hop is a router, and not the remote host itself. */
bool neighbour_is_router(const struct path *path);
