#include "runtime/polling.h"

#include <sys/timerfd.h>

#include "base/clock.h"
#include "base/descriptor.h"
#include "runtime/loop.h"

/* A poller runs the timers, so that the loop need not take its core. The loop waits this long. */
#define TIMER_SLACK_NS (500 * NS_PER_US)
/* The longest that the loop serves one shard while its other descriptors wait. */
#define POLL_BUDGET_NS (250 * NS_PER_US)

enum { POLLS_PER_CLOCK_READING = 16, SPINS_PER_CLOCK_READING = 4, BATCHES_TO_CATCH_UP = 64 };

/* The doorbell mask */

/* Packets that came while they were masked have woken nobody, so they are received here. */
static void update_mask(struct shard *shard)
{
	struct polling *polling = &shard->polling;
	unsigned old = polling->mask;

	polling->mask = polling->spinners ? TRAFFIC_ALL : polling->mode;
	if (polling->mask != old && shard->ops->set_doorbell_mask(shard, polling->mask) &&
	    old & ~polling->mask && shard->ops->receive(shard))
		shard_wake_loop(shard);
}

static void set_mode(struct shard *shard, unsigned mode)
{
	struct polling *polling = &shard->polling;

	polling->mode = mode;
	shard->slack_ns = mode ? TIMER_SLACK_NS : 0;
	if (mode && !timer_is_running(&polling->tick))
		timer_start(&shard->timers, &polling->tick, POLLING_TICK_NS);
	update_mask(shard);
}

static void tick(struct timer *timer)
{
	struct shard *shard = container_of(timer, struct shard, polling.tick);
	unsigned mode = shard->polling.mode & shard->polling.recent;

	shard->polling.recent = 0;
	set_mode(shard, mode);
}

void polling_expect_sleep(struct shard *shard, enum traffic traffic)
{
	assert(shard_is_locked(shard));
	if (traffic == TRAFFIC_COMPLETION)
		shard->polling.polls = 0;
	if (!(shard->polling.mode & traffic))
		return;
	set_mode(shard, shard->polling.mode & ~traffic);
	if (traffic == TRAFFIC_COMPLETION)
		shard->ops->stop_polling_wire(shard);
}

/* Polling */

static void run_due_timers(struct shard *shard)
{
	if (clock_now_ns() >= timers_deadline(&shard->timers)) {
		timers_expire(&shard->timers);
		shard_set_alarm(shard);
	}
}

static NOINLINE void keep_polling_mode(struct shard *shard)
{
	if (!shard->alarm)
		return;
	if (!(shard->polling.mode & TRAFFIC_COMPLETION))
		set_mode(shard, shard->polling.mode | TRAFFIC_COMPLETION);
	run_due_timers(shard);
}

void polling_note_backlog(struct shard *shard, enum traffic traffic)
{
	assert(shard_is_locked(shard));
	if (!(shard->polling.mode & traffic))
		return;
	shard->polling.recent |= traffic;
	shard->ops->receive(shard);
	run_due_timers(shard);
}

/* Packets come before timers, so that an answer which is waiting is not taken for overdue. */
void polling_poll(struct shard *shard, bool is_armed)
{
	struct polling *polling = &shard->polling;

	assert(shard_is_locked(shard));
	shard->ops->receive(shard);
	if (!is_armed) {
		polling->recent |= TRAFFIC_COMPLETION;
		if (polling->mode & TRAFFIC_COMPLETION)
			shard->ops->poll_wire(shard, false);
		if (++polling->polls % POLLS_PER_CLOCK_READING == 0)
			keep_polling_mode(shard);
	}
	shard_run_tasks(shard);
}

void polling_catch_up(struct shard *shard)
{
	bool has_more = true;

	assert(shard_is_locked(shard));
	for (int i = 0; i < BATCHES_TO_CATCH_UP && has_more; i++) {
		has_more = shard->ops->receive(shard);
		shard_run_tasks(shard);
	}
	if (has_more)
		shard_wake_loop(shard);
}

/* Spinning */

static void add_spinners(struct shard *shard, int count)
{
	shard->polling.spinners += count;
	update_mask(shard);
}

static void spin_once(struct shard *shard)
{
	shard_unlock(shard);
	lock_take_after_waiters(&shard->lock);
	shard->ops->receive(shard);
}

bool polling_spin(struct shard *shard, enum traffic traffic, const atomic_uint *changes,
		  unsigned seen, uint64_t end_ns)
{
	bool has_changed;

	if (!shard->alarm)
		return false;
	add_spinners(shard, 1);
	while (!(has_changed = load_relaxed(changes) != seen) && clock_now_ns() < end_ns)
		spin_once(shard);
	if (has_changed && traffic == TRAFFIC_CM) {
		shard->polling.recent |= traffic;
		set_mode(shard, shard->polling.mode | traffic);
	}
	add_spinners(shard, -1);
	return has_changed;
}

/* The loop */

static bool receive_in_loop(struct shard *shard)
{
	bool has_more;

	shard->polling.is_loop_receiving = true;
	has_more = shard->ops->receive(shard);
	shard->polling.is_loop_receiving = false;
	return has_more;
}

/* Returns true if packets were still coming when the budget ran out. */
static bool spin_for_one_sided(struct shard *shard)
{
	struct polling *polling = &shard->polling;
	uint64_t start_ns = clock_now_ns(), now_ns = start_ns, latest_ns = start_ns;

	add_spinners(shard, 1);
	while (now_ns - latest_ns < SPIN_NS && now_ns - start_ns < POLL_BUDGET_NS &&
	       !polling->mode) {
		uint64_t seen = polling->one_sided_packets;

		for (int i = 0; i < SPINS_PER_CLOCK_READING; i++) {
			spin_once(shard);
			shard->ops->poll_wire(shard, true);
		}
		now_ns = clock_now_ns();
		if (polling->one_sided_packets != seen)
			latest_ns = now_ns;
	}
	add_spinners(shard, -1);
	spin_end(&polling->loop_spin, now_ns, latest_ns != start_ns);
	return now_ns - start_ns >= POLL_BUDGET_NS;
}

/* Only one-sided traffic is spun for. All else wakes a thread, which may need this core. */
void polling_serve(struct shard *shard)
{
	struct polling *polling = &shard->polling;
	bool has_more = receive_in_loop(shard);

	if (polling->one_sided_packets != polling->one_sided_seen && !polling->mask &&
	    spin_begin(&polling->loop_spin, 1))
		has_more = spin_for_one_sided(shard);
	polling->one_sided_seen = polling->one_sided_packets;
	if (has_more)
		shard_wake_loop(shard);
}

static void alarm_rang(void *owner)
{
	struct shard *shard = owner;

	shard->wants_loop = false;
	receive_in_loop(shard);
	/* A poller that has lost its core may have left answers there, which are not overdue. */
	if (shard->polling.mode & TRAFFIC_COMPLETION)
		shard->ops->poll_wire(shard, true);
	shard_run_tasks(shard);
	timers_expire(&shard->timers);
	/* Setting the alarm also makes its descriptor unreadable. */
	shard_set_alarm(shard);
	polling_serve(shard);
}

int polling_start(struct shard *shard)
{
	if (shard->alarm)
		return 0;
	shard->alarm_fd =
		descriptor_adopt(sys(timerfd_create, CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK));
	if (shard->alarm_fd < 0)
		return shard->alarm_fd;
	shard->polling.tick.fire = tick;
	shard->alarm_ns = TIMER_NEVER;
	shard->alarm = watch_open(shard, shard->alarm_fd, alarm_rang, shard);
	return shard->alarm ? 0 : -ENOMEM;
}

void polling_stop(struct shard *shard, bool in_child)
{
	watch_close(shard->alarm);
	while (shard->timers.first)
		timer_stop(&shard->timers, shard->timers.first);
	shard->polling = (struct polling){ .spinners = in_child ? 0 : shard->polling.spinners };
	shard->alarm = NULL;
	shard->alarm_ns = shard->slack_ns = 0;
	shard->wants_loop = false;
}
