#include "carrier/tap/fault_plan.h"

#include "base/items.h"

#define MAX_DELAY_NS (60 * NS_PER_S)

/* Each of these moves *text past what it has read, and returns NULL or what is wrong. */

static const char *read_chance(const char **text, double *chance)
{
	if (!item_read_decimal(text, chance) || !item_read_word(text, "%") || *chance > 100)
		return "expected a chance from 0% to 100%";
	*chance /= 100;
	return NULL;
}

static const char *read_delay(const char **text, uint64_t *delay_ns)
{
	double value = 0, unit_ns = 0;

	if (item_read_decimal(text, &value))
		unit_ns = item_read_word(text, "us")   ? NS_PER_US
			  : item_read_word(text, "ms") ? NS_PER_MS
						       : item_read_word(text, "s") * NS_PER_S;
	if (unit_ns == 0 || value * unit_ns > MAX_DELAY_NS)
		return "expected a time in us, ms or s, up to 60s";
	*delay_ns = (uint64_t)(value * unit_ns);
	return NULL;
}

static const char *read_count(const char **text, uint64_t usual, uint64_t *count)
{
	*count = usual;
	if (!item_read_word(text, ":"))
		return NULL;
	*count = FAULT_EVERY;
	return item_read_word(text, "all") || item_read_number(text, 0, UINT32_MAX, count)
		       ? NULL
		       : "expected a count, or all, after the colon";
}

static const char *read_drop(const char **text, struct fault_plan *plan)
{
	for (enum mad_attribute message = MAD_REQ; message <= MAD_APR; message++)
		if (item_read_word(text, mad_name(message)))
			return read_count(text, 1, &plan->drops[message]);
	return "expected REQ, MRA, REJ, REP, RTU, DREQ, DREP, SIDR_REQ, SIDR_REP, LAP or APR";
}

static const char *read_reject(const char **text, struct fault_plan *plan)
{
	uint64_t reason;

	if (!item_read_number(text, 1, UINT16_MAX, &reason))
		return "expected a reason from 1 to 65535";
	plan->reason = reason;
	return read_count(text, FAULT_EVERY, &plan->rejections);
}

static const char *read_seed(const char **text, struct fault_plan *plan)
{
	uint64_t seed;

	if (!item_read_number(text, 0, UINT32_MAX, &seed))
		return "expected a number from 0 to 4294967295";
	plan->seed = seed;
	plan->has_seed = true;
	return NULL;
}

static bool read_key(const char **text, const char *key)
{
	const char *rest = *text;

	if (!item_read_word(&rest, key) || !item_read_word(&rest, "="))
		return false;
	*text = rest;
	return true;
}

static const char *read_item(const char **text, struct fault_plan *plan)
{
	if (read_key(text, "loss"))
		return read_chance(text, &plan->loss);
	if (read_key(text, "reorder"))
		return read_chance(text, &plan->reorder);
	if (read_key(text, "duplicate"))
		return read_chance(text, &plan->duplicate);
	if (read_key(text, "delay"))
		return read_delay(text, &plan->delay_ns);
	if (read_key(text, "drop"))
		return read_drop(text, plan);
	if (read_key(text, "reject"))
		return read_reject(text, plan);
	if (read_key(text, "seed"))
		return read_seed(text, plan);
	if (item_read_word(text, "fail"))
		return failure_read(text, &plan->failures);
	return "expected loss=, delay=, reorder=, duplicate=, seed=, drop=, reject=, fail=, "
	       "fail-send= or fail-recv=";
}

const char *fault_plan_read(struct fault_plan *plan, const char *text, const char **item)
{
	const char *complaint;

	*plan = (struct fault_plan){ 0 };
	do {
		*item = text;
		complaint = read_item(&text, plan);
	} while (!complaint && item_read_word(&text, ","));
	return complaint || item_is_last(text) ? complaint : "expected a comma after the value";
}
