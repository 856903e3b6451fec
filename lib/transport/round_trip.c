#include "transport/round_trip.h"

#define FIRST_WAIT_NS (4 * NS_PER_MS)
#define LEAST_MARGIN_NS NS_PER_MS
#define LARGEST_MARGIN_NS (64 * NS_PER_MS)
#define LONGEST_BACK_OFF_NS (256 * NS_PER_MS)

void round_trip_init(struct round_trip *trip, bool is_measured)
{
	*trip = (struct round_trip){ .wait_ns = FIRST_WAIT_NS,
				     .margin_ns = LEAST_MARGIN_NS,
				     .is_measured = is_measured };
}

void round_trip_sent(struct round_trip *trip, const struct timers *timers, uint64_t psn)
{
	if (!trip->is_measured || trip->is_timing)
		return;
	trip->is_timing = true;
	trip->timed_psn = psn;
	trip->timed_since_ns = timers->now_ns();
}

static void take_sample(struct round_trip *trip, uint64_t sample_ns)
{
	uint64_t error_ns = MAX(trip->mean_ns, sample_ns) - MIN(trip->mean_ns, sample_ns);

	trip->deviation_ns =
		trip->mean_ns ? (3 * trip->deviation_ns + error_ns) / 4 : sample_ns / 2;
	trip->mean_ns = trip->mean_ns ? (7 * trip->mean_ns + sample_ns) / 8 : sample_ns;
	trip->wait_ns = trip->mean_ns + MAX(4 * trip->deviation_ns, trip->margin_ns);
	trip->is_timing = false;
}

void round_trip_timed_out(struct round_trip *trip, const struct timers *timers)
{
	trip->has_timed_out = trip->is_measured;
	trip->timed_out_ns = timers->now_ns();
}

static void adjust_margin(struct round_trip *trip, uint64_t delay_ns)
{
	uint64_t late_ns = delay_ns - MIN(delay_ns, 2 * trip->mean_ns);
	uint64_t margin_ns = late_ns > LEAST_MARGIN_NS / 4 ? 2 * (trip->margin_ns + late_ns)
							   : trip->margin_ns / 2;

	trip->margin_ns = MIN(MAX(margin_ns, LEAST_MARGIN_NS), LARGEST_MARGIN_NS);
	trip->has_timed_out = false;
}

void round_trip_acked(struct round_trip *trip, const struct timers *timers, uint64_t psn)
{
	if (trip->has_timed_out)
		adjust_margin(trip, timers->now_ns() - trip->timed_out_ns);
	if (!trip->is_measured)
		trip->wait_ns = FIRST_WAIT_NS;
	else if (trip->is_timing && psn > trip->timed_psn)
		take_sample(trip, timers->now_ns() - trip->timed_since_ns);
}

void round_trip_back_off(struct round_trip *trip)
{
	trip->wait_ns = MAX(MIN(2 * trip->wait_ns, LONGEST_BACK_OFF_NS), trip->wait_ns);
}

bool round_trip_has_backed_off(const struct round_trip *trip)
{
	return trip->wait_ns != FIRST_WAIT_NS;
}

uint64_t round_trip_wait(const struct round_trip *trip, bool is_silent, uint64_t timeout_ns)
{
	uint64_t wait_ns = is_silent ? MIN(trip->wait_ns, LONGEST_BACK_OFF_NS) : trip->wait_ns;

	return trip->is_measured ? MIN(wait_ns, MAX(timeout_ns, FIRST_WAIT_NS)) : wait_ns;
}
