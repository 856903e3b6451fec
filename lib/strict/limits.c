#include "strict/limits.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/caps.h"
#include "base/log.h"
#include "base/util.h"
#include "strict/checks.h"

struct limits limits;

/* Soft-RoCE's are those of Linux 6.1, where they are not above ours. */
static const struct {
	const char *name;
	uint32_t least, most, soft_roce;
} rows[LIMIT_COUNT] = {
	[LIMIT_INLINE] = { "inline", 0, MAX_INLINE, 512 },
	[LIMIT_SGE] = { "sge", 1, MAX_SGE, 32 },
	[LIMIT_SRQ_SGE] = { "srq_sge", 1, MAX_SGE, 27 },
	[LIMIT_WR] = { "wr", 1, MAX_QUEUE_DEPTH, MAX_QUEUE_DEPTH },
	[LIMIT_CQE] = { "cqe", 1, MAX_CQE, 32767 },
	[LIMIT_RD_ATOMIC] = { "rd_atomic", 1, MAX_FETCHES, 128 },
	[LIMIT_QP] = { "qp", 1, MAX_OBJECTS, 1048560 },
	[LIMIT_CQ] = { "cq", 1, MAX_OBJECTS, 1048576 },
	[LIMIT_MR] = { "mr", 1, MAX_OBJECTS, 524287 },
	[LIMIT_AH] = { "ah", 1, MAX_OBJECTS, 32767 },
};

struct limits limits_of_device(void)
{
	struct limits result;

	for (enum limit limit = 0; limit < LIMIT_COUNT; limit++)
		result.of[limit] = rows[limit].most;
	return result;
}

struct limits limits_of_soft_roce(void)
{
	struct limits result;

	for (enum limit limit = 0; limit < LIMIT_COUNT; limit++)
		result.of[limit] = rows[limit].soft_roce;
	return result;
}

/* Returns LIMIT_COUNT unless @item begins with a limit's name and "=". */
static enum limit find(const char *item)
{
	size_t length = strcspn(item, "=,");
	enum limit limit = 0;

	while (limit < LIMIT_COUNT && (item[length] != '=' || strlen(rows[limit].name) != length ||
				       strncmp(item, rows[limit].name, length) != 0))
		limit++;
	return limit;
}

struct limits_error limits_read(struct limits *result, const char *text)
{
	struct limits changed = *result;
	char *rest;

	for (const char *item = text;; item = rest + 1) {
		struct limits_error error = { item };
		enum limit limit = find(item);
		unsigned long long value;
		const char *digits;

		if (limit == LIMIT_COUNT)
			return (struct limits_error){ item,
						      "expected inline=, sge=, srq_sge=, wr=, "
						      "cqe=, rd_atomic=, qp=, cq=, mr= or ah=" };
		digits = strchr(item, '=') + 1;
		value = strtoull(digits, &rest, 10);
		if (!isdigit((unsigned char)*digits) || (*rest && *rest != ',') ||
		    value < rows[limit].least || value > rows[limit].most) {
			snprintf(error.complaint, sizeof(error.complaint),
				 "expected a number from %u to %u", rows[limit].least,
				 rows[limit].most);
			return error;
		}
		changed.of[limit] = value;
		if (!*rest)
			break;
	}
	changed.of[LIMIT_SRQ_SGE] = MIN(changed.of[LIMIT_SRQ_SGE], changed.of[LIMIT_SGE]);
	*result = changed;
	return (struct limits_error){ 0 };
}

void limits_start(void)
{
	const char *text = secure_getenv("URCM_LIMIT");
	struct limits_error error = { 0 };

	limits = strict_has(STRICT_LIMITS) ? limits_of_soft_roce() : limits_of_device();
	if (text && *text)
		error = limits_read(&limits, text);
	if (error.item)
		log_line("ignoring URCM_LIMIT, at '%.*s': %s", (int)strcspn(error.item, ","),
			 error.item, error.complaint);
}

uint32_t limits_queue_depth(uint32_t wanted, enum limit limit)
{
	if (strict_has(STRICT_QUEUE_SIZE))
		return wanted;
	return MIN(power_of_two_from(wanted), limits.of[limit]);
}
