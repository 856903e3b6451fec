/* Packets that URCM_FAULT holds back. Each shard has its own, under its lock. */
#pragma once

#include "fabric/carrier.h"

/* Send a copy after @delay_ns, and behind all that is due no later. Without memory it is lost. */
void delay_hold(struct fabric_shard *shard, const struct outgoing *out, uint64_t delay_ns);

/* True if so much is held for the peer at @to that @sender is to wait, as for a full link. */
bool delay_is_full(struct fabric_sender *sender, const struct path *to);

/* Send all now, as far as there is room. The caller holds only the main lock. */
void delay_flush(struct fabric *fabric);

/* Send none of them. The caller holds every shard's lock. */
void delay_discard(struct fabric *fabric);
