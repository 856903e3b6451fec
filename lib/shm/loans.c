#include "shm/loans.h"

#include <string.h>

#include "shm/link.h"

/* Less than this is not worth a second system call. */
enum { SMALLEST_SHARE = 32 << 10 };

/* Each record is longer than this divisor, so no two that are in the ring get the same place. */
static unsigned place_of(uint64_t number)
{
	return number / LOAN_RECORD_SIZE % LOAN_COUNT;
}

/* The lender */

static bool is_over(const struct link *link, uint64_t number)
{
	return ring_is_released(&link->out, number);
}

bool loans_are_better(struct link *link, uint32_t length)
{
	return link->theirs && load_relaxed(&link->theirs->loans.is_welcome) &&
	       (!is_over(link, link->loans.latest) || !link_has_room(link, 0, length)) &&
	       link_has_room(link, LOAN_RECORD_SIZE, 0) && link_can_reach(link);
}

void loans_commit(struct link *link, uint8_t *record, unsigned kind, unsigned flags,
		  const struct lent *what)
{
	struct loans *loans = &link->loans;
	struct loan_terms terms = { ring_end_of(&link->out, LOAN_RECORD_SIZE),
				    (uintptr_t)what->bytes, what->length };
	struct lent *lent = &loans->out[place_of(terms.number)];

	memcpy(terms.end, what->bytes + what->length - sizeof(terms.end), sizeof(terms.end));
	memcpy(record, &terms, sizeof(terms));
	*lent = *what;
	loans->latest = lent->number = terms.number;
	store_relaxed(&link->ours->loans.open[place_of(terms.number)], terms.number);
	if (!list_is_linked(&loans->in_lending))
		list_append(&link->links->lending, &loans->in_lending);
	link_commit(link, kind, LOAN_RECORD_SIZE, flags);
}

static void forget_all(struct loans *loans)
{
	memset(loans->out, 0, sizeof(loans->out));
	list_remove(&loans->in_lending);
}

/* The id of a process that has died may soon be another's, so we look before we write. */
NOINLINE void loans_help(struct link *link)
{
	struct loans_shared *ours = &link->ours->loans;
	const struct share *share = &link->theirs->loans.share;
	uint64_t number = share->number, loan;
	const struct lent *lent;
	uint32_t offset, length;

	if (!number || number == link->loans.share_seen) {
		if (is_over(link, link->loans.latest))
			forget_all(&link->loans);
		return;
	}
	link->loans.share_seen = number;
	loan = share->loan;
	offset = share->offset;
	length = share->length;
	lent = &link->loans.out[place_of(loan)];
	if (!loan || lent->number != loan || (uint64_t)offset + length > lent->length)
		return;
	remote_begin(&ours->writing, number, share->to, length);
	if (share->number == number && link_is_alive(link) &&
	    remote_write(&ours->writing, link->peer.pid, lent->bytes + offset, length))
		ours->share_done = number;
	remote_end(&ours->writing);
}

void loans_recall(struct link *link, const void *owner)
{
	struct loans *loans = &link->loans;

	for (struct lent *lent = loans->out; lent < loans->out + LOAN_COUNT; lent++) {
		if (!lent->number ||
		    (owner && lent->owners[0] != owner && lent->owners[1] != owner))
			continue;
		store_relaxed(&link->ours->loans.open[place_of(lent->number)], 0);
		link_cut_off(link, &link->theirs->loans.reading, lent->number);
		lent->number = 0;
	}
	if (!owner || is_over(link, loans->latest))
		forget_all(loans);
}

/* The receiver */

void loans_invite(struct link *link)
{
	if (!link->loans.has_invited && link_can_reach(link))
		store_relaxed(&link->ours->loans.is_welcome, 1);
	link->loans.has_invited = true;
}

static bool is_open(const struct link *link, const struct loan_terms *terms)
{
	return terms->number && link->theirs->loans.open[place_of(terms->number)] == terms->number;
}

/* A copy that fails without a recall would fail again, so the ring takes over. */
static bool read_part(struct link *link, const struct loan_terms *terms, uint32_t offset,
		      uint8_t *to, uint32_t length)
{
	struct remote_copy *reading = &link->ours->loans.reading;
	bool is_read;

	remote_begin(reading, terms->number, terms->address + offset, length);
	is_read = is_open(link, terms) && remote_read(reading, link->peer.pid, to, length);
	remote_end(reading);
	if (!is_read && is_open(link, terms))
		link_stop_reaching(link);
	return is_read;
}

static void offer_share(struct link *link, const struct loan_terms *terms, uint32_t offset,
			uint8_t *to, uint32_t length)
{
	struct share *share = &link->ours->loans.share;

	store_relaxed(&share->loan, terms->number);
	store_relaxed(&share->to, (uintptr_t)to);
	store_relaxed(&share->offset, offset);
	store_relaxed(&share->length, length);
	atomic_store_explicit(&share->number, ++link->loans.shares_offered, memory_order_release);
}

/* Returns true if the lender has done it. */
static bool withdraw_share(struct link *link)
{
	store_relaxed(&link->ours->loans.share.number, 0);
	link_cut_off(link, &link->theirs->loans.writing, link->loans.shares_offered);
	return link->theirs->loans.share_done == link->loans.shares_offered;
}

bool loans_fetch(struct link *link, const struct loan_terms *terms, uint32_t offset, uint8_t *to,
		 uint32_t length)
{
	uint32_t half = roundup(length / 2, CACHE_LINE);
	bool has_first_half;

	if (!link_can_reach(link))
		return false;
	if (half < SMALLEST_SHARE)
		return read_part(link, terms, offset, to, length);
	offer_share(link, terms, offset + half, to + half, length - half);
	has_first_half = read_part(link, terms, offset, to, half);
	return withdraw_share(link) ? has_first_half
				    : has_first_half && read_part(link, terms, offset + half,
								  to + half, length - half);
}
