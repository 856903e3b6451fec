/*
 * Totals for a whole process tree, behind urcm run's --summary, --require-traffic and --strict.
 * They are in a file that URCM_TALLY names and that every process maps, so a process that is killed
 * has still been counted. The findings of --strict (strict/finding.h) follow them in the file.
 */
#pragma once

#include "base/calls.h"
#include "base/util.h"

#define TALLY_VARIABLE "URCM_TALLY"

enum tally_counter {
	TALLY_CONNECTIONS, /* connected QPs that have reached RTR */
	TALLY_PACKETS,	   /* that a QP has taken, even without payload */
	TALLY_SENT_BYTES,
	TALLY_RECEIVED_BYTES,
	TALLY_ERRORS,  /* error completions, other than flushes */
	TALLY_FLUSHES, /* completions with IBV_WC_WR_FLUSH_ERR */
	TALLY_BUGS,    /* that --strict has found */
	TALLY_HALTS,   /* processes that have ended themselves after reporting a bug */
	TALLY_COUNT
};

struct tally {
	char magic[16];
	bool counts_traffic; /* packets and bytes, which slows the data path down */
	_Atomic uint64_t counts[TALLY_COUNT];
	/* The most times that any one process has made each set-up call. */
	_Atomic uint64_t most_calls[CALL_COUNT];
};

/* Changes with the layout. */
#define TALLY_MAGIC "urcm tally 4"

/* NULL unless this process has a tally. */
extern struct tally *tally;

/* Map the file at @path. Returns NULL, with errno set, unless it holds a tally. */
struct tally *tally_map(const char *path);

/* Map the one that the variable names, if any. A failure is named on standard error. */
void tally_start(void);

/* Add to the end of the file, in one piece. Does nothing without a tally. */
void tally_append(const void *data, size_t size);

static inline void tally_add(enum tally_counter counter, uint64_t amount)
{
	if (tally && amount)
		atomic_fetch_add_explicit(&tally->counts[counter], amount, memory_order_relaxed);
}
