/* The limits that the device advertises and enforces, which --strict and --limit lower. No I/O. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum limit {
	LIMIT_INLINE,
	LIMIT_SGE,
	LIMIT_SRQ_SGE,
	LIMIT_WR,
	LIMIT_CQE,
	LIMIT_RD_ATOMIC,
	LIMIT_QP,
	LIMIT_CQ,
	LIMIT_MR,
	LIMIT_AH,
	LIMIT_COUNT
};

struct limits {
	uint32_t of[LIMIT_COUNT];
};

/* The most that the device can do; and the same, lowered to what Soft-RoCE allows. */
struct limits limits_of_device(void);
struct limits limits_of_soft_roce(void);

struct limits_error {
	const char *item; /* the start of the bad one, or NULL if all are good */
	char complaint[96];
};

/* Apply a list such as "inline=220,sge=4". After an error, @limits is unchanged. */
struct limits_error limits_read(struct limits *limits, const char *text);
