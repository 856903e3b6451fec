/*
 * The packets that wait for one sendmmsg(). Those of one size that follow one another to one place
 * are joined in a datagram, which the kernel splits again (GSO). Nothing here does I/O.
 */
#pragma once

#include <stdalign.h>

#include "carrier/udp/socket.h"

enum {
	UDP_MAX_SEGMENTS = 64, /* the most that the kernel splits a datagram into */
	UDP_MAX_DATAGRAM = 65507,
	/* A batch that has this much takes no further datagram, though its last may still grow. */
	BATCH_BYTES = 56 << 10,
	BATCH_PACKETS = UDP_MAX_SEGMENTS - 1,
	BATCH_MOST_PACKETS = BATCH_PACKETS + UDP_MAX_SEGMENTS,
};

/* Sizes include the ICRC. Only a datagram's last packet may be smaller than its first. */
struct udp_datagram {
	struct path to;
	uint8_t *bytes;
	uint32_t size, segment_size;
};

struct batch {
	const struct udp_sender *sender; /* may change while the batch is empty */
	bool is_unjoined;		 /* each packet gets a datagram of its own */
	unsigned count, packet_count, size;
	struct udp_datagram datagrams[BATCH_MOST_PACKETS];

	/* How many more packets the last datagram may take, and their ICRCs. */
	unsigned free_segments;
	struct icrc_series series;

	alignas(ICRC_ALIGN) uint8_t lead[ICRC_LEAD];
	uint8_t bytes[BATCH_BYTES + UDP_MAX_DATAGRAM];
};

/* Whether a packet of @size bytes, without the ICRC, would join the last datagram. */
bool batch_can_join(const struct batch *batch, const struct path *to, size_t size);

/* Make the next packet begin another datagram. A full batch must be cleared before that. */
void batch_end_datagram(struct batch *batch);
bool batch_is_full(const struct batch *batch);

/* Where the next packet is to be written. */
uint8_t *batch_room(struct batch *batch);

/* Add the packet that is there, and append its ICRC. It joins a datagram that has not ended. */
void batch_add(struct batch *batch, const struct path *to, size_t size);

/*
 * Give each packet from datagram @first on a datagram of its own, and join no more. Returns the
 * index of the first of those. The entries before it are no longer valid.
 */
unsigned batch_unjoin(struct batch *batch, unsigned first);

void batch_clear(struct batch *batch);
