#include "host/adapter.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/caps.h"
#include "base/items.h"
#include "base/log.h"
#include "wire/packet.h"

#define NONE UINT64_MAX

enum limit_set { OWN_LIMITS, CONNECTX_LIMITS, SOFT_ROCE_LIMITS, LIMIT_SET_COUNT };

static const struct {
	const char *name;
	enum limit_set limits;
	unsigned pkey_count;
} adapters[ADAPTER_COUNT] = {
	[ADAPTER_PLAIN] = { "plain", OWN_LIMITS, 1 },
	[ADAPTER_INFINIBAND] = { "infiniband", CONNECTX_LIMITS, MAX_PKEYS },
	[ADAPTER_ROCE] = { "roce", CONNECTX_LIMITS, 1 },
	[ADAPTER_SOFT_ROCE] = { "soft-roce", SOFT_ROCE_LIMITS, 1 },
};

/* From ibv_devinfo on a ConnectX-6, and on Linux 6.1's Soft-RoCE, but never above our own. */
/* clang-format off */
static const struct {
	const char *name;
	uint64_t least, of[LIMIT_SET_COUNT];
} limits[LIMIT_COUNT] = {
	[LIMIT_INLINE]    = { "inline",    0,    { MAX_INLINE,      828,         512 } },
	[LIMIT_SGE]       = { "sge",       1,    { MAX_SGE,         30,          32 } },
	[LIMIT_SRQ_SGE]   = { "srq_sge",   1,    { MAX_SGE,         31,          27 } },
	[LIMIT_WR]        = { "wr",        1,    { MAX_QUEUE_DEPTH, 32768,       MAX_QUEUE_DEPTH } },
	[LIMIT_SRQ_WR]    = { "srq_wr",    1,    { MAX_QUEUE_DEPTH, 32767,       MAX_QUEUE_DEPTH } },
	[LIMIT_CQE]       = { "cqe",       1,    { MAX_CQE,         4194303,     32767 } },
	[LIMIT_RD_ATOMIC] = { "rd_atomic", 1,    { MAX_FETCHES,     16,          128 } },
	[LIMIT_QP]        = { "qp",        1,    { MAX_OBJECTS,     131072,      1048560 } },
	[LIMIT_CQ]        = { "cq",        1,    { MAX_OBJECTS,     MAX_OBJECTS, MAX_OBJECTS } },
	[LIMIT_MR]        = { "mr",        1,    { MAX_OBJECTS,     MAX_OBJECTS, 524287 } },
	[LIMIT_AH]        = { "ah",        1,    { MAX_OBJECTS,     MAX_OBJECTS, 32767 } },
	[LIMIT_MESSAGE]   = { "message",   4096, { MAX_MESSAGE,     MAX_MESSAGE, 8 << 20 } },
	[LIMIT_MR_SIZE]   = { "mr_size",   1,    { NONE,            NONE,        NONE } },
	[LIMIT_MEMLOCK]   = { "memlock",   0,    { NONE,            NONE,        NONE } },
};
/* clang-format on */

/* A library for real devices never calls adapter_start(). */
struct adapter adapter = { .pkey_count = 1, .pkeys = { PKEY_DEFAULT } };

/* What the adapter would be without --strict. */
static struct adapter lenient;

const char *adapter_limit_name(enum limit limit)
{
	return limits[limit].name;
}

bool adapter_is_strict_about(enum limit limit, uint64_t value)
{
	return value > adapter.limits[limit] && value <= lenient.limits[limit];
}

int adapter_find_pkey(uint16_t pkey)
{
	int found = -ENOENT;

	for (int i = (int)adapter.pkey_count; i-- && pkey & ~PKEY_FULL_MEMBER;)
		if ((adapter.pkeys[i] | PKEY_FULL_MEMBER) == (pkey | PKEY_FULL_MEMBER) &&
		    (found < 0 || adapter.pkeys[i] >= adapter.pkeys[found]))
			found = i;
	return found;
}

/* Reading the settings */

static struct adapter adapter_of(enum adapter_kind kind, enum limit_set set)
{
	struct adapter result = { kind, .pkey_count = adapters[kind].pkey_count, { PKEY_DEFAULT } };

	for (enum limit limit = 0; limit < LIMIT_COUNT; limit++)
		result.limits[limit] = limits[limit].of[set];
	return result;
}

struct adapter_error adapter_read_name(struct adapter *result, const char *text)
{
	for (enum adapter_kind kind = 0; kind < ADAPTER_COUNT; kind++) {
		const char *rest = text;

		if (item_read_word(&rest, adapters[kind].name) && item_is_last(rest)) {
			*result = adapter_of(kind, adapters[kind].limits);
			return (struct adapter_error){ 0 };
		}
	}
	return (struct adapter_error){ text, "expected infiniband, roce, soft-roce or plain" };
}

static struct adapter_error expect_limit(const char *item)
{
	struct adapter_error error = { item, "expected" };

	for (enum limit limit = 0; limit < LIMIT_COUNT; limit++) {
		size_t length = strlen(error.complaint);

		snprintf(&error.complaint[length], sizeof(error.complaint) - length,
			 "%s %s=", limit ? "," : " one of", limits[limit].name);
	}
	return error;
}

static struct adapter_error read_limit(struct adapter *result, const char **text)
{
	struct adapter_error error = { *text };
	uint64_t *values = result->limits;
	enum limit limit = 0;

	while (limit < LIMIT_COUNT && !item_read_name(text, limits[limit].name))
		limit++;
	if (limit == LIMIT_COUNT || !item_read_word(text, "="))
		return expect_limit(error.item);
	if (!item_read_number(text, limits[limit].least, limits[limit].of[OWN_LIMITS],
			      &values[limit]) ||
	    !(item_is_last(*text) || item_read_word(text, ","))) {
		snprintf(error.complaint, sizeof(error.complaint),
			 "expected a number from %" PRIu64 " to %" PRIu64, limits[limit].least,
			 limits[limit].of[OWN_LIMITS]);
		return error;
	}
	/* A limit on all queues holds for SRQs too. Each such limit comes just before the SRQ's. */
	if (limit == LIMIT_SGE || limit == LIMIT_WR)
		values[limit + 1] = MIN(values[limit + 1], values[limit]);
	return (struct adapter_error){ 0 };
}

struct adapter_error adapter_read_limits(struct adapter *result, const char *text)
{
	struct adapter changed = *result;
	struct adapter_error error;

	do
		error = read_limit(&changed, &text);
	while (!error.item && !item_is_last(text));
	if (!error.item)
		*result = changed;
	return error;
}

struct adapter_error adapter_read_pkeys(struct adapter *result, const char *text)
{
	uint16_t pkeys[MAX_PKEYS] = { 0 };
	unsigned count = 0;

	if (result->kind != ADAPTER_INFINIBAND)
		return (struct adapter_error){ text, "only the adapter infiniband has partitions" };
	do {
		const char *item = text;
		uint64_t pkey;

		if (count == MAX_PKEYS)
			return (struct adapter_error){ item, "the table has only 128 entries" };
		if (!item_read_number(&text, 1, UINT16_MAX, &pkey) || pkey == PKEY_FULL_MEMBER ||
		    !(item_is_last(text) || item_read_word(&text, ",")))
			return (struct adapter_error){ item,
						       "expected a P_Key, such as 0x8001 for a "
						       "full member or 0x0001 for a limited one" };
		pkeys[count++] = pkey;
	} while (!item_is_last(text));
	memcpy(result->pkeys, pkeys, sizeof(pkeys));
	return (struct adapter_error){ 0 };
}

static void apply(const char *variable,
		  struct adapter_error (*read)(struct adapter *result, const char *text))
{
	const char *text = secure_getenv(variable);
	struct adapter_error error;

	if (!text || item_is_last(text))
		return;
	error = read(&adapter, text);
	if (error.item)
		log_line("ignoring %s, at '%.*s': %s", variable, (int)strcspn(error.item, ","),
			 error.item, error.complaint);
	read(&lenient, text);
}

void adapter_start(bool is_strict)
{
	lenient = adapter_of(ADAPTER_PLAIN, OWN_LIMITS);
	adapter = adapter_of(ADAPTER_PLAIN, is_strict ? CONNECTX_LIMITS : OWN_LIMITS);
	apply("URCM_ADAPTER", adapter_read_name);
	apply("URCM_LIMIT", adapter_read_limits);
	apply("URCM_PKEYS", adapter_read_pkeys);
}
