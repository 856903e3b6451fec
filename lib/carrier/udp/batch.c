#include "carrier/udp/batch.h"

#include <assert.h>

bool batch_can_join(const struct batch *batch, const struct path *to, size_t size)
{
	const struct udp_datagram *end = &batch->datagrams[batch->count];

	return batch->free_segments && size + ICRC_SIZE <= end[-1].segment_size &&
	       path_same_ip_header(&end[-1].to, to);
}

uint8_t *batch_room(struct batch *batch)
{
	return &batch->bytes[batch->size];
}

void batch_end_datagram(struct batch *batch)
{
	batch->free_segments = 0;
}

bool batch_is_full(const struct batch *batch)
{
	return batch->packet_count >= BATCH_PACKETS || batch->size >= BATCH_BYTES;
}

/* The ICRC covers the IPv4 identification, which the kernel counts from 0 in each datagram. */
static struct icrc_series series_to(const struct batch *batch, const struct path *to)
{
	return (struct icrc_series){ { to->local, to->remote, batch->sender->port } };
}

static void begin_datagram(struct batch *batch, const struct path *to, uint32_t segment_size)
{
	assert(!batch_is_full(batch));
	batch->datagrams[batch->count++] =
		(struct udp_datagram){ *to, batch_room(batch), .segment_size = segment_size };
	batch->free_segments = batch->is_unjoined || segment_size > batch->sender->largest_segment
				       ? 1
				       : MIN(UDP_MAX_DATAGRAM / segment_size, UDP_MAX_SEGMENTS);
	batch->series = series_to(batch, to);
}

void batch_add(struct batch *batch, const struct path *to, size_t size)
{
	uint8_t *packet = batch_room(batch);
	uint32_t segment_size = size + ICRC_SIZE;
	struct udp_datagram *last;

	assert(!batch->free_segments || batch_can_join(batch, to, size));
	if (!batch->free_segments)
		begin_datagram(batch, to, segment_size);
	last = &batch->datagrams[batch->count - 1];
	last->size += segment_size;
	batch->size += segment_size;
	batch->packet_count++;
	batch->free_segments = segment_size < last->segment_size ? 0 : batch->free_segments - 1;
	icrc_append(&batch->series, packet, size);
}

/* The table is filled from its end, so that no datagram is overwritten before it is split. */
unsigned batch_unjoin(struct batch *batch, unsigned first)
{
	unsigned next = batch->packet_count;

	for (unsigned i = batch->count; i-- > first;) {
		for (struct udp_datagram joined = batch->datagrams[i]; joined.size;) {
			uint32_t size = joined.size % joined.segment_size ?: joined.segment_size;
			struct icrc_series series = series_to(batch, &joined.to);

			joined.size -= size;
			batch->datagrams[--next] =
				(struct udp_datagram){ joined.to, joined.bytes + joined.size, size,
						       size };
			icrc_append(&series, joined.bytes + joined.size, size - ICRC_SIZE);
		}
	}
	batch->count = batch->packet_count;
	batch_end_datagram(batch);
	batch->is_unjoined = true;
	return next;
}

void batch_clear(struct batch *batch)
{
	batch->count = batch->packet_count = batch->size = batch->free_segments = 0;
}
