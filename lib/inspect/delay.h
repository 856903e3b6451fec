/* Packets that are held back on purpose. All calls are made under the engine lock. */
#pragma once

#include "fabric/carrier.h"

/* Send a copy after @delay_ns, and behind all that is due no later. Without memory it is lost. */
void delay_hold(const struct outgoing *out, uint64_t delay_ns);

/* True if so much is held for the peer at @to that @sender is to wait, as for a full link. */
bool delay_is_full(struct fabric_sender *sender, const struct path *to);

/* Send all now, as far as there is room. */
void delay_flush(void);
