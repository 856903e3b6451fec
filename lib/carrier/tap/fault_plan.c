#include "carrier/tap/fault_plan.h"

#include <ctype.h>
#include <stdlib.h>

#include "base/util.h"

#define MAX_DELAY_NS (60 * NS_PER_S)

/* Each of these moves *text past what it has read, and returns false if that is not there. */

static bool read_word(const char **text, const char *word)
{
	bool is_there = strncasecmp(*text, word, strlen(word)) == 0;

	*text += is_there ? strlen(word) : 0;
	return is_there;
}

static bool read_whole(const char **text, uint64_t least, uint64_t most, uint64_t *value)
{
	if (!isdigit((unsigned char)**text))
		return false;
	*value = strtoull(*text, (char **)text, 10);
	return *value >= least && *value <= most;
}

/* strtod() is not used, because it expects the decimal mark of the program's locale. */
static bool read_decimal(const char **text, double *value)
{
	uint64_t whole;
	double place = 1;

	if (!read_whole(text, 0, UINT64_MAX, &whole))
		return false;
	*value = (double)whole;
	if (read_word(text, "."))
		for (; isdigit((unsigned char)**text); ++*text)
			*value += (**text - '0') * (place /= 10);
	return true;
}

static const char *read_chance(const char **text, double *chance)
{
	if (!read_decimal(text, chance) || !read_word(text, "%") || *chance > 100)
		return "expected a chance from 0% to 100%";
	*chance /= 100;
	return NULL;
}

static const char *read_delay(const char **text, uint64_t *delay_ns)
{
	double value = 0, unit_ns = 0;

	if (read_decimal(text, &value))
		unit_ns = read_word(text, "us")	  ? NS_PER_US
			  : read_word(text, "ms") ? NS_PER_MS
						  : read_word(text, "s") * NS_PER_S;
	if (unit_ns == 0 || value * unit_ns > MAX_DELAY_NS)
		return "expected a time in us, ms or s, up to 60s";
	*delay_ns = (uint64_t)(value * unit_ns);
	return NULL;
}

static const char *read_count(const char **text, uint64_t usual, uint64_t *count)
{
	*count = usual;
	if (!read_word(text, ":"))
		return NULL;
	*count = FAULT_EVERY;
	return read_word(text, "all") || read_whole(text, 0, UINT32_MAX, count)
		       ? NULL
		       : "expected a count, or all, after the colon";
}

static const char *read_drop(const char **text, struct fault_plan *plan)
{
	for (enum mad_attribute message = MAD_REQ; message <= MAD_APR; message++)
		if (read_word(text, mad_name(message)))
			return read_count(text, 1, &plan->drops[message]);
	return "expected REQ, MRA, REJ, REP, RTU, DREQ, DREP, SIDR_REQ, SIDR_REP, LAP or APR";
}

static const char *read_reject(const char **text, struct fault_plan *plan)
{
	uint64_t reason;

	if (!read_whole(text, 1, UINT16_MAX, &reason))
		return "expected a reason from 1 to 65535";
	plan->reason = reason;
	return read_count(text, FAULT_EVERY, &plan->rejections);
}

static const char *read_seed(const char **text, struct fault_plan *plan)
{
	uint64_t seed;

	if (!read_whole(text, 0, UINT32_MAX, &seed))
		return "expected a number from 0 to 4294967295";
	plan->seed = seed;
	plan->has_seed = true;
	return NULL;
}

static const char *read_item(const char **text, struct fault_plan *plan)
{
	if (read_word(text, "loss="))
		return read_chance(text, &plan->loss);
	if (read_word(text, "reorder="))
		return read_chance(text, &plan->reorder);
	if (read_word(text, "duplicate="))
		return read_chance(text, &plan->duplicate);
	if (read_word(text, "delay="))
		return read_delay(text, &plan->delay_ns);
	if (read_word(text, "drop="))
		return read_drop(text, plan);
	if (read_word(text, "reject="))
		return read_reject(text, plan);
	if (read_word(text, "seed="))
		return read_seed(text, plan);
	return "expected loss=, delay=, reorder=, duplicate=, seed=, drop= or reject=";
}

const char *fault_plan_read(struct fault_plan *plan, const char *text, const char **item)
{
	const char *complaint;

	*plan = (struct fault_plan){ 0 };
	do {
		*item = text;
		complaint = read_item(&text, plan);
	} while (!complaint && read_word(&text, ","));
	return complaint || !*text ? complaint : "expected a comma after the value";
}
