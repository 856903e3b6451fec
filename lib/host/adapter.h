/*
 * The kinds of adapter that the software device can be, and their limits. URCM_ADAPTER chooses one,
 * and URCM_LIMIT and URCM_PKEYS adjust it.
 */
#pragma once

#include "base/util.h"

enum adapter_kind {
	ADAPTER_PLAIN, /* an Ethernet port whose usual GID indexes all work */
	ADAPTER_INFINIBAND,
	ADAPTER_ROCE,
	ADAPTER_SOFT_ROCE,
	ADAPTER_COUNT
};

enum limit {
	LIMIT_INLINE,
	LIMIT_SGE,
	LIMIT_SRQ_SGE,
	LIMIT_WR,
	LIMIT_SRQ_WR,
	LIMIT_CQE,
	LIMIT_RD_ATOMIC,
	LIMIT_QP,
	LIMIT_CQ,
	LIMIT_MR,
	LIMIT_AH,
	LIMIT_MESSAGE,
	LIMIT_MR_SIZE,
	LIMIT_MEMLOCK,
	LIMIT_COUNT
};

enum { MAX_PKEYS = 128 };

struct adapter {
	enum adapter_kind kind;
	uint64_t limits[LIMIT_COUNT];
	unsigned pkey_count; /* the length of the table, in which an empty entry is 0 */
	uint16_t pkeys[MAX_PKEYS];
};

/* This process's. It is set once, by adapter_start(), before any object exists. */
extern struct adapter adapter;

/* With @is_strict, an adapter that the user has not named gets a ConnectX's limits. */
void adapter_start(bool is_strict);

static inline bool adapter_is_infiniband(void)
{
	return adapter.kind == ADAPTER_INFINIBAND;
}

/* Whether a limit is lower than it would be without --strict, and @value lies between the two. */
bool adapter_is_strict_about(enum limit limit, uint64_t value);

/* The index of a P_Key's partition, by full membership if there is one; or -ENOENT. */
int adapter_find_pkey(uint16_t pkey);

const char *adapter_limit_name(enum limit limit);

struct adapter_error {
	const char *item; /* the start of the bad one, or NULL if all are good */
	char complaint[160];
};

/*
 * Apply the text of --adapter, which comes first; of --limit, such as "inline=220,sge=4"; or of
 * --pkeys, such as "0xffff,0x8001". After an error, @result is unchanged.
 */
struct adapter_error adapter_read_name(struct adapter *result, const char *text);
struct adapter_error adapter_read_limits(struct adapter *result, const char *text);
struct adapter_error adapter_read_pkeys(struct adapter *result, const char *text);
