/*
 * Finding the link to a shard, and opening it if need be. A QP number in a home slot gives its
 * shard at once. For an extra slot the holder has to be asked. Calls hold the shard's lock.
 */
#pragma once

#include "carrier/shm/link.h"

/*
 * The slow path of link_to(). Returns -ECONNREFUSED if nobody has that address. If it is to be
 * tried again soon, it returns -EAGAIN, or -ETIME once the other process seems stopped.
 */
int lookup_open_link(struct shard *shard, uint16_t address, struct link **link);

static inline int link_to(struct shard *shard, uint16_t address, struct link **link)
{
	*link = link_find(shard, address);
	return *link && (*link)->ours ? 0 : lookup_open_link(shard, address, link);
}

/* Whether the QP @qpn may be in the process whose home is @slot, which address_of_qpn() denies. */
bool lookup_may_be_in(uint32_t qpn, uint16_t slot);

/* Give up the questions that are open. The caller holds every shard's lock. */
void lookup_stop(void);
