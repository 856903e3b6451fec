#include "transport/pace.h"

enum {
	LOSSLESS_WINDOW = 4096,
	FIRST_WINDOW = 16,
	SMALLEST_WINDOW = 4,
	LARGEST_WINDOW = 128, /* about what a socket buffer of the default size holds */
};

#define FIRST_WAIT_NS (4 * NS_PER_MS)
#define SHORTEST_WAIT_NS NS_PER_MS
#define LONGEST_WAIT_NS (256 * NS_PER_MS)

void pace_init(struct pace *pace, bool is_lossy)
{
	*pace = (struct pace){ .is_lossy = is_lossy,
			       .window = is_lossy ? FIRST_WINDOW : LOSSLESS_WINDOW,
			       .threshold = LARGEST_WINDOW,
			       .wait_ns = FIRST_WAIT_NS };
}

void pace_sent(struct pace *pace, const struct timers *timers, uint64_t psn)
{
	if (!pace->is_lossy || pace->is_timing)
		return;
	pace->is_timing = true;
	pace->timed_psn = psn;
	pace->timed_since_ns = timers->now_ns();
}

/* RFC 6298. Until there is a sample, a wait that was backed off stays so. */
static void take_sample(struct pace *pace, uint64_t sample_ns)
{
	uint64_t mean_ns = pace->round_trip_ns;

	if (mean_ns) {
		pace->deviation_ns = (3 * pace->deviation_ns + MAX(mean_ns, sample_ns) -
				      MIN(mean_ns, sample_ns)) /
				     4;
		pace->round_trip_ns = (7 * mean_ns + sample_ns) / 8;
	} else {
		pace->deviation_ns = sample_ns / 2;
		pace->round_trip_ns = sample_ns;
	}
	pace->wait_ns = pace->round_trip_ns + MAX(4 * pace->deviation_ns, SHORTEST_WAIT_NS);
	pace->is_timing = false;
}

void pace_acked(struct pace *pace, const struct timers *timers, uint64_t psn, uint32_t count)
{
	if (!pace->is_lossy) {
		pace->wait_ns = FIRST_WAIT_NS;
		return;
	}
	if (pace->is_timing && psn > pace->timed_psn)
		take_sample(pace, timers->now_ns() - pace->timed_since_ns);
	if (pace->window < pace->threshold) {
		pace->window = MIN(pace->window + count, pace->threshold);
	} else if ((pace->credit += count) >= pace->window) {
		pace->credit = 0;
		pace->window = MIN(pace->window + 1, LARGEST_WINDOW);
	}
}

/* An answer to a packet that was sent twice could be to either, so it is no sample. */
void pace_went_back(struct pace *pace, bool is_loss)
{
	pace->is_timing = false;
	if (pace->is_lossy && is_loss)
		pace->window = pace->threshold = MAX(pace->window / 2, SMALLEST_WINDOW);
}

void pace_back_off(struct pace *pace)
{
	pace->wait_ns = MAX(MIN(2 * pace->wait_ns, LONGEST_WAIT_NS), pace->wait_ns);
}
