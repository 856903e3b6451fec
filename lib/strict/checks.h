/* Which of the checks of urcm run --strict are on. URCM_STRICT chooses them. */
#pragma once

#include "base/util.h"

enum strict_check {
	/* Ways in which the device is as unforgiving as hardware. */
	STRICT_QUEUE_SIZE,
	STRICT_MEMLOCK,
	STRICT_LIMITS,
	STRICT_CONNECT_ONCE,
	STRICT_SETUID,
	STRICT_PATH_MTU,
	STRICT_READ_DEPTH,
	STRICT_RETRIES,
	STRICT_NEIGHBOUR,
	STRICT_EMPTY_REGION,
	STRICT_SCRAMBLE,
	/* Bugs, which are reported and fail the run. */
	STRICT_BUFFER_REUSE,
	STRICT_POSTED_BUFFER,
	STRICT_STALE_MEMORY,
	STRICT_FORKED_REGION,
	STRICT_CQ_OVERFLOW,
	STRICT_USE_AFTER_DESTROY,
	/* Warnings. */
	STRICT_LEAK,
	STRICT_UNACKED_EVENT,
	STRICT_SMALL_CQ,
	STRICT_CHECK_COUNT,

	/* The freedoms of --chaos. A suppression can name one, as it can a check. */
	CHAOS_SLOW_CALL = STRICT_CHECK_COUNT,
	CHAOS_LATE_SEND,
	CHAOS_LATE_COMPLETION,
	CHAOS_LATE_EVENT,
	CHAOS_LATE_WRITE,
	CHAOS_LATE_READ,
	CHAOS_LOST_PACKET,
	CHAOS_LOST_DATAGRAM,
	STRICT_NAME_COUNT
};

/* Each byte of what the program must not read. */
enum { STRICT_POISON = 0xdb };

#define STRICT_CHECKS ((1U << STRICT_CHECK_COUNT) - 1)
#define CHAOS_FREEDOMS (((1U << STRICT_NAME_COUNT) - 1) & ~STRICT_CHECKS)

/* A bit for each check and freedom that is on. It is set before any object exists. */
extern unsigned strict_checks;

/* Also true under --chaos alone. */
static inline bool strict_is_on(void)
{
	return __builtin_expect(strict_checks, 0);
}

/* Whether any check is on, as opposed to a freedom. */
static inline bool strict_has_checks(void)
{
	return strict_checks & STRICT_CHECKS;
}

static inline bool strict_has(enum strict_check check)
{
	return __builtin_expect(strict_checks >> check & 1, 0);
}

const char *strict_check_name(enum strict_check check);

/*
 * Read "off", or "on", or a list such as "no-leak,no-memlock", which turns on all but those.
 * Returns NULL, or the start of the item that is wrong.
 */
const char *strict_parse(const char *text, unsigned *checks);
