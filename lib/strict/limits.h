/* The limits that the device advertises and enforces, which --strict and --limit lower. */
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

/* This process's. They are set once, by limits_start(), which follows strict_start(). */
extern struct limits limits;
void limits_start(void);

/* How many entries a queue gets that is asked to hold @wanted, which is within that limit. */
uint32_t limits_queue_depth(uint32_t wanted, enum limit limit);

/* The most that the device can do; and the same, lowered to what Soft-RoCE allows. */
struct limits limits_of_device(void);
struct limits limits_of_soft_roce(void);

struct limits_error {
	const char *item; /* the start of the bad one, or NULL if all are good */
	char complaint[96];
};

/* Apply a list such as "inline=220,sge=4". After an error, @result is unchanged. */
struct limits_error limits_read(struct limits *result, const char *text);
