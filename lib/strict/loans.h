/*
 * The buffers that a posted receive, READ or atomic has lent to the device.
 *
 * Until the program polls the request's completion, such a buffer holds poison. What it held
 * before, and what the device writes to it, is in a copy of ours. A buffer that is posted twice, or
 * that the device uses for anything else, is returned at once: its program cannot mean to keep off
 * it.
 */
#pragma once

#include "memory/intervals.h"
#include "memory/region.h"
#include "strict/backtrace.h"
#include "strict/checks.h"

/* One SGE's part. Guarded by pins_lock. */
struct lent_buffer {
	struct interval posted, lent; /* the second may cover only the start of a long buffer */
	struct loan *loan;
	const struct pin *pin;
	uint8_t *copy; /* NULL once the buffer is returned */
};

struct loan {
	/* For its owner. */
	struct list in_queue;
	struct table_node by_ticket;
	struct strict_receives *queue;
	uint32_t send_index;

	const char *request; /* such as "receive" */
	uint64_t wr_id;
	struct backtrace posted;
	unsigned generation;
	uintptr_t overwritten_at; /* where the program was found to have written, or 0 */
	unsigned count;
	struct lent_buffer buffers[];
};

/* An SGE whose key is bad is left out. Returns NULL without memory. Holds a shard's lock. */
struct loan *loan_begin(const struct domain *domain, const struct ibv_sge *sges, unsigned count,
			const char *request, uint64_t wr_id);

/* Give the program its buffers, with what the device has written. */
void loan_return(struct loan *loan);

/* The same; then report any write by the program, and free the loan. */
void loan_end(struct loan *loan);

/* Whether any buffer is lent. This needs no lock. */
bool loans_exist(void);

/* Call before copying inline data: a program may send from the buffer that it has posted. */
void loans_return_inline_source(uintptr_t start, size_t length);

/* The rest are called under pins_lock. */

/* Return the buffers that overlap @bytes: those of @pin, or of any if it is NULL. */
void loans_return(const struct pin *pin, struct range bytes);

/* A loan with a buffer that is lent and overlaps @bytes, or NULL. */
const struct loan *loans_find(struct range bytes);

/* Before and after the device writes @bytes for a work request of this process. */
void loans_inspect(struct range bytes);
void loans_take_written(struct range bytes);

/* Leave the buffers as they are, in a process that has not kept its QPs over a fork. */
void loans_abandon(void);
