/* After its terms, a loan's record has the size of the packet's headers, and those headers. */
#include "fabric/lending.h"

#include "fabric/records.h"

enum { SIZE_AT = sizeof(struct loan_terms), HEADERS_AT = SIZE_AT + sizeof(uint32_t) };

/* Captures and faults need each packet's bytes. */
bool lending_is_better(struct fabric_sender *sender, uint16_t peer, uint32_t length)
{
	const struct fabric *fabric = sender->shard->fabric;

	sender->link = peers_find(&sender->shard->peers, peer);
	return sender->link && !fabric->capture.id && !fabric->faults.are_on &&
	       loans_are_better(sender->link, length);
}

void lending_send(struct fabric_sender *sender, const struct packet *packet,
		  const struct lent *what)
{
	uint8_t *record = ring_reserve(&sender->link->out, LOAN_RECORD_SIZE, 0);
	struct packet headers = *packet;

	headers.length = 0;
	record[SIZE_AT] = packet_size(&headers);
	packet_encode(&headers, &record[HEADERS_AT]);
	loans_commit(sender->link, record, RECORD_LENT, traffic_of(packet), what);
	sender->mark = sender->link->out.position;
}

void lending_recall(struct fabric *fabric, const void *owner)
{
	for (unsigned i = 0; i < SHARD_COUNT; i++)
		if (fabric->shards[i].shard)
			links_recall(&fabric->shards[i].peers.links, owner);
}

/* Memory with a pager needs more care than the kernel takes, so it is served by the ring. */
static bool fetch(const struct loan *loan, const struct span *span)
{
	const struct link_loan *ours = container_of(loan, struct link_loan, loan);
	const struct loan_terms *terms = &ours->terms;
	const struct iovec *last = &span->pieces[span->count - 1];
	size_t end = MIN(last->iov_len, sizeof(terms->end));
	uint32_t offset = 0;

	if (span->pager)
		link_stop_reaching(ours->link);
	for (const struct iovec *piece = span->pieces; piece <= last; offset += piece++->iov_len)
		if (!loans_fetch(ours->link, terms, offset, piece->iov_base,
				 piece->iov_len - (piece == last ? end : 0)))
			return false;
	memory_write_end_last((uint8_t *)last->iov_base + last->iov_len - end,
			      &terms->end[sizeof(terms->end) - end], end);
	return true;
}

bool lending_decode(struct link *link, const struct ring_record *record, struct packet *packet,
		    struct link_loan *loan)
{
	if (record->size != LOAN_RECORD_SIZE || !link->loans.has_invited ||
	    !packet_decode(packet, &record->bytes[HEADERS_AT], record->bytes[SIZE_AT]))
		return false;
	*loan = (struct link_loan){ { fetch }, link };
	memcpy(&loan->terms, record->bytes, sizeof(loan->terms));
	packet->loan = &loan->loan;
	packet->payload = NULL;
	packet->length = loan->terms.length;
	return packet->transport == TRANSPORT_RC && packet_traits(packet) & PACKET_PAYLOAD &&
	       packet->opcode != OP_ATOMIC_WRITE && packet->length > FABRIC_LINK_SEGMENT;
}
