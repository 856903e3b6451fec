/* The carrier to the processes of this host: links in shared memory. */
#pragma once

#include "carrier/carrier.h"
#include "carrier/shm/lookup.h"
#include "carrier/shm/slots.h"

/* A link is not bound by the path MTU. */
enum { SHM_SEGMENT_SIZE = 64 << 10 };

/* Its receive function is left for the owner to set. */
extern const struct carrier shm_carrier;

/*
 * These may be called in place of its first two members, unless it is tapped. The first is for a
 * packet that shm_known_link() has the link of.
 */
int shm_reserve_in_known_link(struct endpoint *sender, struct outgoing *out);
void shm_commit(struct endpoint *sender, const struct outgoing *out);

static inline bool shm_is_tapped(void)
{
	return carriers[CARRIER_SHM].commit != shm_commit;
}

/* True if the shard has closed no link since the sender noted known.link, which is then valid. */
static inline bool shm_knows_link(const struct endpoint *sender)
{
	return sender->known.closed_links == sender->shard->closed_links;
}

/* That link, if the packet was for the QP @qpn; or NULL. */
static inline struct link *shm_known_link(const struct endpoint *sender, uint32_t qpn)
{
	return sender->known.qpn == qpn && shm_knows_link(sender) ? sender->known.link : NULL;
}

/* Whether the QP @qpn is in the process whose home is @slot. The caller holds any shard's lock. */
static inline bool shm_is_in(uint32_t qpn, uint16_t slot)
{
	return slot_of_address(address_of_qpn(qpn)) == slot || lookup_may_be_in(qpn, slot);
}

/* The rest need the control lock, and no other. */

/* Open the link for CM messages to the process whose home is @slot. */
int shm_reach(uint16_t slot);

/*
 * Receive all that the shard at @address has sent to @shard, even if the loop has not heard of it.
 */
void shm_drain(struct shard *shard, uint16_t address);

/*
 * Pass on a packet that came by UDP to the shard at @address. Returns false unless that is in
 * another process of our user. The packet is dropped if the link is full or cannot be opened now,
 * and its sender then resends it.
 */
bool shm_forward(uint16_t address, const struct packet *packet, const struct path *from);

/*
 * Our epoch changes whenever we give up a port's name. So a peer that has learnt in some epoch that
 * we hold a name can tell cheaply whether we still do.
 */
void shm_next_epoch(void);
bool shm_is_in_epoch(uint16_t slot, uint32_t epoch);
