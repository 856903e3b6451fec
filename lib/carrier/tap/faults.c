#include "carrier/tap/faults.h"

#include "base/log.h"
#include "base/random.h"

/* A packet is reordered by letting those that follow within this time overtake it. */
#define REORDER_NS NS_PER_MS

static bool is_harmful(const struct fault_plan *plan)
{
	for (size_t i = 0; i < ARRAY_SIZE(plan->drops); i++)
		if (plan->drops[i])
			return true;
	return plan->loss + plan->reorder + plan->duplicate > 0 || plan->delay_ns ||
	       plan->rejections;
}

void faults_set(struct faults *faults, const struct fault_plan *plan)
{
	uint32_t seed = plan->seed;

	if (!plan->has_seed && plan->loss + plan->reorder + plan->duplicate > 0) {
		seed = random_u32();
		log_warn("injecting faults with seed=%u", seed);
	}
	for (unsigned i = 0; i < SHARD_COUNT; i++)
		srand48_r(seed + i, &faults->dice[i]);
	faults->plan = *plan;
	faults->are_on = is_harmful(plan);
}

void faults_start(struct faults *faults)
{
	const char *text = faults->is_read ? NULL : secure_getenv("URCM_FAULT"), *item, *complaint;
	struct fault_plan plan;

	faults->is_read = true;
	if (!text || !*text)
		return;
	complaint = fault_plan_read(&plan, text, &item);
	if (complaint)
		log_line("ignoring URCM_FAULT, at '%.*s': %s", (int)strcspn(item, ","), item,
			 complaint);
	else
		faults_set(faults, &plan);
}

static bool happens(struct drand48_data *dice, double chance)
{
	double cast;

	drand48_r(dice, &cast);
	return cast < chance;
}

struct fault faults_choose(struct faults *faults, unsigned shard_index)
{
	struct drand48_data *dice = &faults->dice[shard_index];
	struct fault fault = { .delay_ns = faults->plan.delay_ns };

	fault.delay_ns += happens(dice, faults->plan.reorder) ? REORDER_NS : 0;
	fault.is_lost = happens(dice, faults->plan.loss);
	fault.is_duplicated = !fault.is_lost && happens(dice, faults->plan.duplicate);
	return fault;
}

static bool take_one(uint64_t *left)
{
	if (!*left)
		return false;
	--*left;
	return true;
}

bool faults_drop_mad(struct faults *faults, const uint8_t mad[MAD_SIZE])
{
	struct mad message;

	return faults->are_on && mad_decode(&message, mad) &&
	       take_one(&faults->plan.drops[message.attribute]);
}

unsigned faults_take_rejection(struct faults *faults)
{
	return faults->are_on && take_one(&faults->plan.rejections) ? faults->plan.reason : 0;
}
