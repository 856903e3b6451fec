#include "inspect/faults.h"

#include <stdlib.h>

#include "base/log.h"
#include "base/random.h"
#include "inspect/delay.h"
#include "inspect/drops.h"
#include "inspect/fault_plan.h"

/* A packet is reordered by letting those that follow within this time overtake it. */
#define REORDER_NS NS_PER_MS

bool faults_are_on;
static struct fault_plan plan;
static struct drand48_data dice;

void faults_start(void)
{
	static bool is_read;
	const char *text = is_read ? NULL : secure_getenv("URCM_FAULT"), *item, *complaint;

	is_read = true;
	if (!text || !*text)
		return;
	complaint = fault_plan_read(&plan, text, &item);
	if (complaint) {
		log_line("ignoring URCM_FAULT, at '%.*s': %s", (int)strcspn(item, ","), item,
			 complaint);
		return;
	}
	if (!plan.has_seed && plan.loss + plan.reorder + plan.duplicate > 0) {
		plan.seed = random_u32();
		log_warn("injecting faults with seed=%u", plan.seed);
	}
	srand48_r(plan.seed, &dice);
	faults_are_on = true;
}

static bool happens(double chance)
{
	double cast;

	drand48_r(&dice, &cast);
	return cast < chance;
}

COLD bool faults_let_pass(const struct outgoing *out)
{
	uint64_t delay_ns = plan.delay_ns + (happens(plan.reorder) ? REORDER_NS : 0);

	if (happens(plan.loss)) {
		drop_packet(DROP_INJECTED, out->to);
		return false;
	}
	if (happens(plan.duplicate))
		delay_hold(out, delay_ns);
	if (delay_ns)
		delay_hold(out, delay_ns);
	return !delay_ns;
}

static bool take_one(uint64_t *left)
{
	if (!faults_are_on || !*left)
		return false;
	--*left;
	return true;
}

bool faults_drop_mad(const uint8_t mad[MAD_SIZE], const struct path *path)
{
	struct mad message;

	if (!faults_are_on || !mad_decode(&message, mad) ||
	    !take_one(&plan.drops[message.attribute]))
		return false;
	drop_packet(DROP_INJECTED, path);
	return true;
}

unsigned faults_take_rejection(void)
{
	return take_one(&plan.rejections) ? plan.reason : 0;
}
