#include "carrier/udp/cork.h"

enum {
	LEAST_BACKLOG = 6,
	MOST_PACKETS = 32,
	SPIN_SOURCES = 9, /* for a spin of 500 us */
};

/* A time-out makes all marks stale, since their QPs are evidently not about to be answered. */
static uint32_t current_mark(const struct cork *cork)
{
	return cork->time_outs + 1;
}

void cork_note_message(struct cork *cork, uint32_t *mark)
{
	cork->unanswered += *mark != current_mark(cork);
	cork->backlog = cork->unanswered;
	*mark = current_mark(cork);
}

void cork_note_answer(struct cork *cork, uint32_t *mark)
{
	cork->unanswered -= *mark == current_mark(cork);
	*mark = 0;
}

/* The peer can work on one half of the answers while we make the other. */
static unsigned batch_size(const struct cork *cork)
{
	return MIN(MAX(cork->backlog / 2, LEAST_BACKLOG), MOST_PACKETS);
}

bool cork_holds(struct cork *cork, struct timers *timers, unsigned count)
{
	if (!cork->unanswered || cork->backlog < LEAST_BACKLOG || count >= batch_size(cork))
		return false;
	if (timer_is_running(&cork->timer))
		return true;
	cork->end_ns = spin_begin(&cork->spin, SPIN_SOURCES);
	if (!cork->end_ns)
		return false;
	timer_start(timers, &cork->timer, cork->end_ns - MIN(cork->end_ns, timers->now_ns()));
	return true;
}

void cork_release(struct cork *cork, struct timers *timers)
{
	if (!timer_is_running(&cork->timer))
		return;
	timer_stop(timers, &cork->timer);
	spin_end(&cork->spin, cork->end_ns, true);
}

void cork_time_out(struct cork *cork)
{
	spin_end(&cork->spin, cork->end_ns, false);
	cork->unanswered = 0;
	cork->time_outs++;
}
