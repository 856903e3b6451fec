#include "shm/grants.h"

#include "shm/link.h"

enum { WRITES_PER_GRANT = 64 };

static unsigned place_of(uint32_t qpn, uint32_t rkey)
{
	return (qpn + (rkey >> 8)) % GRANT_COUNT;
}

/* The owner */

static void count(struct link *link, unsigned place)
{
	struct given *given = &link->grants.given[place];
	uint32_t bytes = link->ours->grants.given[place].bytes;

	if (given->received_bytes)
		*given->received_bytes += bytes - given->counted_bytes;
	given->counted_bytes = bytes;
}

static void revoke_at(struct link *link, unsigned place)
{
	if (!link->grants.given[place].received_bytes)
		return;
	store_relaxed(&link->ours->grants.given[place].number, 0);
	link_cut_off(link, &link->theirs->grants.writing, link->grants.given[place].number);
	count(link, place);
	link->grants.given[place] = (struct given){ 0 };
}

void grants_give(struct link *link, const struct grant_terms *terms, const struct given *given)
{
	unsigned place = place_of(terms->qpn, terms->rkey);
	struct grant *grant = &link->ours->grants.given[place];
	struct grants *grants = &link->grants;

	if (!link_can_reach(link))
		return;
	revoke_at(link, place);
	grants->given[place] = *given;
	grants->given[place].number = ++grants->last_number;
	grant->terms = *terms;
	store_relaxed(&grant->writes, 0);
	store_relaxed(&grant->bytes, 0);
	atomic_store_explicit(&grant->number, grants->last_number, memory_order_release);
	if (!list_is_linked(&grants->in_granting))
		list_append(&link->links->granting, &grants->in_granting);
}

void grants_revoke(struct link *link, const void *owner)
{
	bool has_any = false;

	for (unsigned place = 0; place < GRANT_COUNT; place++) {
		const struct given *given = &link->grants.given[place];

		if (!owner || given->owners[0] == owner || given->owners[1] == owner)
			revoke_at(link, place);
		has_any |= given->received_bytes != NULL;
	}
	if (!has_any)
		list_remove(&link->grants.in_granting);
}

void grants_count(struct links *links)
{
	list_for_each(node, &links->granting)
		for (unsigned place = 0; place < GRANT_COUNT; place++)
			count(container_of(node, struct link, grants.in_granting), place);
}

/* The writer */

/* The check of the number also shows that the terms were those of this grant. */
static bool write_part(struct link *link, const struct grant *grant, uint64_t number, uint64_t to,
		       struct iovec part)
{
	struct remote_copy *writing = &link->ours->grants.writing;
	bool is_written;

	remote_begin(writing, number, to, part.iov_len);
	is_written = grant->number == number &&
		     remote_write(writing, link->peer.pid, part.iov_base, part.iov_len);
	remote_end(writing);
	if (!is_written && grant->number == number)
		link_stop_reaching(link);
	return is_written;
}

/* The id of a process that has died may soon be another's, so we look before we write. */
bool grants_write(struct link *link, uint32_t qpn, uint32_t rkey, uint64_t address,
		  struct iovec source)
{
	struct grant *grant = &link->theirs->grants.given[place_of(qpn, rkey)];
	uint64_t number = grant->number, to;
	struct grant_terms terms = grant->terms;
	size_t body = source.iov_len - MIN(source.iov_len, sizeof(uint64_t));

	if (!number || grant->writes >= WRITES_PER_GRANT || terms.qpn != qpn ||
	    terms.rkey != rkey || address < terms.iova || source.iov_len > terms.length ||
	    address - terms.iova > terms.length - source.iov_len || !link_can_reach(link) ||
	    !link_is_alive(link))
		return false;
	to = terms.base + (address - terms.iova);
	if ((body &&
	     !write_part(link, grant, number, to, (struct iovec){ source.iov_base, body })) ||
	    !write_part(link, grant, number, to + body,
			(struct iovec){ (uint8_t *)source.iov_base + body, source.iov_len - body }))
		return false;
	grant->writes++;
	grant->bytes += source.iov_len;
	return true;
}
