#include "carrier/tap/faults.h"

#include <stdlib.h>

#include "base/lock.h"
#include "base/log.h"
#include "base/random.h"

/* A packet is reordered by letting those that follow within this time overtake it. */
#define REORDER_NS NS_PER_MS

static struct fault_plan current;
static struct drand48_data shard_dice[SHARD_COUNT + 1];

void faults_set(const struct fault_plan *plan)
{
	uint32_t seed = plan->seed;

	if (!plan->has_seed && plan->loss + plan->reorder + plan->duplicate > 0) {
		seed = random_u32();
		log_warn("injecting faults with seed=%u", seed);
	}
	for (unsigned i = 0; i < ARRAY_SIZE(shard_dice); i++)
		srand48_r(seed + i, &shard_dice[i]);
	current = *plan;
}

bool faults_read_variable(struct fault_plan *plan)
{
	static bool is_read;
	const char *text = is_read ? NULL : secure_getenv("URCM_FAULT"), *item, *complaint;

	is_read = true;
	if (!text || !*text)
		return false;
	complaint = fault_plan_read(plan, text, &item);
	if (complaint)
		log_line("ignoring URCM_FAULT, at '%.*s': %s", (int)strcspn(item, ","), item,
			 complaint);
	return !complaint;
}

static bool happens(struct drand48_data *dice, double chance)
{
	double cast;

	drand48_r(dice, &cast);
	return cast < chance;
}

struct fault faults_choose(unsigned shard_index)
{
	struct drand48_data *dice = &shard_dice[shard_index];
	struct fault fault = { .delay_ns = current.delay_ns };

	fault.delay_ns += happens(dice, current.reorder) ? REORDER_NS : 0;
	fault.is_lost = happens(dice, current.loss);
	fault.is_duplicated = !fault.is_lost && happens(dice, current.duplicate);
	return fault;
}

static bool take_one(uint64_t *left)
{
	if (!*left)
		return false;
	--*left;
	return true;
}

bool faults_drop_mad(const uint8_t mad[MAD_SIZE])
{
	struct mad message;

	return mad_decode(&message, mad) && take_one(&current.drops[message.attribute]);
}

unsigned faults_take_rejection(void)
{
	return take_one(&current.rejections) ? current.reason : 0;
}
