#include "strict/loans.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/checkers.h"
#include "base/postpone.h"
#include "strict/report.h"
#include "strict/suppressions.h"

enum {
	/*
	 * Each lent byte costs four passes and a byte of memory. So only the start of a buffer is
	 * always lent, and the rest while the process has not used up an allowance.
	 */
	ALWAYS_LENT = 64 << 10,
	ALLOWANCE = 256 << 20,
	/* Fewer bytes of poison than this, among bytes that the program wrote, are its own too. */
	SHORTEST_POISON = 4,
};

/* Guarded by pins_lock. No two lent buffers overlap. */
static struct intervals posted, lent;
static atomic_uint lent_count;
static unsigned generation;

#define lent_buffer_of(interval, tree) container_of(interval, struct lent_buffer, tree)

static struct lent_buffer *next_lent(const struct lent_buffer *after, struct range bytes)
{
	struct interval *next =
		intervals_next(&lent, after ? &after->lent : NULL, bytes.start, bytes.end);

	return next ? lent_buffer_of(next, lent) : NULL;
}

static struct range overlap(const struct lent_buffer *buffer, struct range bytes)
{
	return (struct range){ MAX(buffer->lent.start, bytes.start),
			       MIN(buffer->lent.end, bytes.end) };
}

static struct range whole(const struct lent_buffer *buffer)
{
	return (struct range){ buffer->lent.start, buffer->lent.end };
}

/* Poison. Callers hide these accesses from checkers, since no adapter would make them. */

static size_t poison_length(const uint8_t *bytes, size_t length)
{
	size_t count = 0;

	if (length && bytes[0] == STRICT_POISON && memcmp(bytes, bytes + 1, length - 1) == 0)
		return length;
	while (count < length && bytes[count] == STRICT_POISON)
		count++;
	return count;
}

/* Move what the program has written to @part into the copy, and note that it has. */
static void keep_writes(struct lent_buffer *buffer, struct range part)
{
	for (uintptr_t at = part.start; at < part.end;) {
		size_t run = poison_length((const uint8_t *)at, part.end - at);

		if (run < MIN((size_t)SHORTEST_POISON, part.end - part.start)) {
			run = MAX(run, (size_t)1);
			memcpy(buffer->copy + (at - buffer->lent.start), (const void *)at, run);
			buffer->loan->overwritten_at = buffer->loan->overwritten_at ?: at;
		}
		at += run;
	}
}

static void lend(struct lent_buffer *buffer, uint8_t *copy)
{
	size_t length = buffer->lent.end - buffer->lent.start;

	checkers_begin_hiding();
	buffer->copy = memcpy(copy, (const void *)buffer->lent.start, length);
	memset((void *)buffer->lent.start, STRICT_POISON, length);
	checkers_end_hiding();
	checkers_forget_accesses((void *)buffer->lent.start, length);
	intervals_insert(&lent, &buffer->lent);
	lent_count++;
}

/* Pages that the program has unmapped or protected are left as they are. */
static void give_back(struct lent_buffer *buffer)
{
	size_t length = buffer->lent.end - buffer->lent.start;

	if (!pin_find_damage(buffer->pin, whole(buffer), true)) {
		checkers_begin_hiding();
		keep_writes(buffer, whole(buffer));
		write_end_last((uint8_t *)buffer->lent.start, buffer->copy, length);
		checkers_end_hiding();
		checkers_forget_accesses((void *)buffer->lent.start, length);
	}
	buffer->copy = NULL;
	intervals_remove(&lent, &buffer->lent);
	lent_count--;
}

/* Under pins_lock */

void loans_return(const struct pin *pin, struct range bytes)
{
	for (struct lent_buffer *buffer = next_lent(NULL, bytes), *next; buffer; buffer = next) {
		next = next_lent(buffer, bytes);
		if (!pin || buffer->pin == pin)
			give_back(buffer);
	}
}

void loans_return_inline_source(uintptr_t start, size_t length)
{
	if (!loans_exist() || lock_is_held(&pins_lock))
		return;
	lock_take(&pins_lock);
	loans_return(NULL, (struct range){ start, start + length });
	lock_release(&pins_lock);
}

const struct loan *loans_find(struct range bytes)
{
	const struct lent_buffer *buffer = next_lent(NULL, bytes);

	return buffer ? buffer->loan : NULL;
}

static void visit_parts(struct range bytes, void (*visit)(struct lent_buffer *, struct range))
{
	checkers_begin_hiding();
	for (struct lent_buffer *buffer = NULL; (buffer = next_lent(buffer, bytes));)
		if (!pin_find_damage(buffer->pin, overlap(buffer, bytes), true))
			visit(buffer, overlap(buffer, bytes));
	checkers_end_hiding();
}

void loans_inspect(struct range bytes)
{
	visit_parts(bytes, keep_writes);
}

static void take_written(struct lent_buffer *buffer, struct range part)
{
	memcpy(buffer->copy + (part.start - buffer->lent.start), (const void *)part.start,
	       part.end - part.start);
	memset((void *)part.start, STRICT_POISON, part.end - part.start);
}

void loans_take_written(struct range bytes)
{
	visit_parts(bytes, take_written);
}

void loans_abandon(void)
{
	posted = lent = (struct intervals){ 0 };
	lent_count = 0;
	generation++;
}

bool loans_exist(void)
{
	return load_relaxed(&lent_count);
}

/* A loan's life */

/* How much of each of a request's buffers to lend. */
static uint32_t choose_most_lent(const struct ibv_sge *sges, unsigned count)
{
	static _Atomic uint64_t used;
	uint64_t wanted = 0;

	for (unsigned i = 0; i < count; i++)
		wanted += sges[i].length - MIN(sges[i].length, (uint32_t)ALWAYS_LENT);
	if (!wanted || used + wanted > ALLOWANCE)
		return ALWAYS_LENT;
	used += wanted;
	return UINT32_MAX;
}

static bool describe(struct lent_buffer *buffer, const struct domain *domain,
		     const struct ibv_sge *sge, uint32_t most_lent)
{
	const struct region *region = memory_at_index(domain, sge->lkey);
	uintptr_t start;

	if (!sge->length || !region || region->key != sge->lkey || region->window_type ||
	    !region->pin->checks || !(region->access & IBV_ACCESS_LOCAL_WRITE) ||
	    !region_holds(region, sge->addr, sge->length))
		return false;
	start = region_place(region, sge->addr);
	*buffer = (struct lent_buffer){ { start, start + sge->length },
					{ start, start + MIN(sge->length, most_lent) },
					.pin = region->pin };
	return true;
}

/* @copies is NULL if the buffers are only to be recorded as posted. */
static void add_buffers(struct loan *loan, uint8_t *copies)
{
	lock_take(&pins_lock);
	loan->generation = generation;
	for (struct lent_buffer *buffer = loan->buffers; buffer < loan->buffers + loan->count;
	     buffer++) {
		struct range bytes = { buffer->posted.start, buffer->posted.end };

		buffer->loan = loan;
		if (intervals_next(&posted, NULL, bytes.start, bytes.end)) {
			loans_return(NULL, bytes);
		} else if (copies && !pin_find_damage(buffer->pin, bytes, true)) {
			lend(buffer, copies);
			copies += buffer->lent.end - buffer->lent.start;
		}
		intervals_insert(&posted, &buffer->posted);
	}
	lock_release(&pins_lock);
}

struct loan *loan_begin(const struct domain *domain, const struct ibv_sge *sges, unsigned count,
			const char *request, uint64_t wr_id)
{
	struct backtrace here = { 0 };
	uint32_t most_lent = 0;
	size_t size = 0;
	struct loan *loan;

	count = strict_has(STRICT_POSTED_BUFFER) ? count : 0;
	if (count)
		backtrace_take(&here);
	if (count && !suppressions_cover(STRICT_POSTED_BUFFER, &here))
		most_lent = choose_most_lent(sges, count);
	for (unsigned i = 0; i < count; i++)
		size += MIN(sges[i].length, most_lent);
	loan = malloc(sizeof(*loan) + count * sizeof(*loan->buffers) + size);
	if (!loan)
		return NULL;
	*loan = (struct loan){ .request = request, .wr_id = wr_id, .posted = here };
	for (unsigned i = 0; i < count; i++)
		loan->count += describe(&loan->buffers[loan->count], domain, &sges[i], most_lent);
	add_buffers(loan, size ? (uint8_t *)&loan->buffers[count] : NULL);
	return loan;
}

void loan_return(struct loan *loan)
{
	lock_take(&pins_lock);
	for (unsigned i = 0; i < loan->count && loan->generation == generation; i++)
		if (loan->buffers[i].copy)
			give_back(&loan->buffers[i]);
	lock_release(&pins_lock);
}

static void report_write(const struct loan *loan)
{
	strict_report(STRICT_POSTED_BUFFER,
		      WITNESSES({ "posted at", &loan->posted }, { "noticed during", HERE }),
		      "the program wrote to %p while the device owned it, for the %s with wr_id "
		      "%#" PRIx64,
		      (void *)loan->overwritten_at, loan->request, loan->wr_id);
}

void loan_end(struct loan *loan)
{
	bool is_current;

	loan_return(loan);
	lock_take(&pins_lock);
	is_current = loan->generation == generation;
	for (unsigned i = 0; i < loan->count && is_current; i++)
		intervals_remove(&posted, &loan->buffers[i].posted);
	lock_release(&pins_lock);
	if (loan->overwritten_at && is_current)
		report_write(loan);
	free(loan);
}

/* A buffer in a file or in shared memory outlives the process, and must not be left poisoned. */
__attribute__((destructor(101))) static void return_at_exit(void)
{
	if (!loans_exist() || call_is_reentrant())
		return;
	lock_take(&pins_lock);
	loans_return(NULL, (struct range){ 0, UINTPTR_MAX });
	lock_release(&pins_lock);
}
