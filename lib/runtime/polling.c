#include "runtime/polling.h"

#include <sys/timerfd.h>

#include "base/descriptor.h"
#include "runtime/loop.h"

/* A poller runs the timers, so that the loop need not take its core. The loop waits this long. */
#define TIMER_SLACK_NS (500 * NS_PER_US)
/* The longest that the loop serves one shard while its other descriptors wait. */
#define POLL_BUDGET_NS (250 * NS_PER_US)
#define NAP_NS (200 * NS_PER_US)

enum { POLLS_PER_CLOCK_READING = 16, SPINS_PER_CLOCK_READING = 4, BATCHES_TO_CATCH_UP = 64 };
/* Once that many replies in a row have woken the loop, so many completions may wait for theirs. */
enum { WAKEUPS_FOR_CREDITS = 4, REPLY_CREDITS = 1024 };
enum { STREAM_BYTES_PER_NAP = 1 << 20, MOST_NAPS = 4 };

struct polling_ops polling_ops;

/* Polling mode */

/* Packets that came while they were masked have woken nobody, so they are received here. */
static void update_mask(struct shard *shard)
{
	struct polling *polling = &shard->polling;
	unsigned old = polling->mask;

	polling->mask = (polling->spinners ? TRAFFIC_ALL : polling->is_on * TRAFFIC_AWAITED) |
			(polling->ticks > 1 ? DOORBELL_STEADY : 0);
	if (polling->mask != old && polling_ops.set_doorbell_mask(shard, polling->mask) &&
	    old & ~polling->mask && polling_ops.receive(shard))
		loop_serve_soon(shard);
}

static void set_mode(struct shard *shard, bool is_on)
{
	struct polling *polling = &shard->polling;

	polling->is_on = is_on;
	if (!is_on)
		polling->ticks = 0;
	shard->slack_ns = is_on ? TIMER_SLACK_NS : 0;
	if (is_on && !timer_is_running(&polling->tick))
		timer_start(&shard->timers, &polling->tick, POLLING_TICK_NS);
	shard->timers.needs_review = true;
	update_mask(shard);
}

static void tick(struct timer *timer)
{
	struct shard *shard = container_of(timer, struct shard, polling.tick);
	struct polling *polling = &shard->polling;

	if (polling->is_on && !polling->is_recent)
		polling_ops.stop_polling_udp(shard, false);
	polling->ticks++;
	set_mode(shard, polling->is_on && polling->is_recent);
	polling->is_recent = false;
}

void polling_expect_sleep(struct shard *shard)
{
	assert(shard_is_locked(shard));
	shard->polling.polls = 0;
	if (!shard->polling.is_on)
		return;
	polling_ops.stop_polling_udp(shard, true);
	set_mode(shard, false);
}

/* Polling */

/* A steady poller gets the lock's bias only at a tick, because each revocation is costly. */
static void run_due_timers(struct shard *shard)
{
	unsigned ticks = shard->polling.ticks;

	if (clock_now_ns() < timers_deadline(&shard->timers))
		return;
	timers_expire(&shard->timers);
	shard_set_alarm(shard);
	if (shard->polling.ticks != ticks && shard->polling.mask & DOORBELL_STEADY)
		lock_bias(&shard->lock);
}

static NOINLINE void keep_polling_mode(struct shard *shard)
{
	if (!shard->alarm)
		return;
	if (!shard->polling.is_on)
		set_mode(shard, true);
	run_due_timers(shard);
}

void polling_note_backlog(struct shard *shard)
{
	assert(shard_is_locked(shard));
	if (!shard->polling.is_on)
		return;
	shard->polling.is_recent = true;
	polling_ops.receive(shard);
	run_due_timers(shard);
}

/* Packets come before timers, so that an answer which is waiting is not taken for overdue. */
void polling_poll(struct shard *shard, bool is_armed)
{
	struct polling *polling = &shard->polling;

	assert(shard_is_locked(shard));
	polling_ops.receive(shard);
	if (!is_armed) {
		polling->is_recent = true;
		if (polling->is_on && shard->udp_polls_left)
			polling_ops.poll_udp(shard, false);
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
		has_more = polling_ops.receive(shard);
		shard_run_tasks(shard);
	}
	if (has_more)
		loop_serve_soon(shard);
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
	polling_ops.receive(shard);
}

bool polling_spin(struct shard *shard, const atomic_uint *changes, unsigned seen, uint64_t end_ns)
{
	bool has_changed;

	if (!shard->alarm)
		return false;
	add_spinners(shard, 1);
	while (!(has_changed = load_relaxed(changes) != seen) && clock_now_ns() < end_ns)
		spin_once(shard);
	if (has_changed && shard == control_shard) {
		shard->polling.is_recent = true;
		set_mode(shard, true);
	}
	add_spinners(shard, -1);
	return has_changed;
}

/* Returns false if no one-sided packet comes in time. */
static bool spin_for_reply(struct shard *shard)
{
	struct polling *polling = &shard->polling;
	uint64_t before = polling->one_sided_packets,
		 end_ns = spin_begin(&polling->reply_wait.spin, 1);

	if (!end_ns)
		return false;
	add_spinners(shard, 1);
	do
		spin_once(shard);
	while (polling->one_sided_packets == before && clock_now_ns() < end_ns);
	add_spinners(shard, -1);
	spin_end(&polling->reply_wait.spin, end_ns, polling->one_sided_packets != before);
	return polling->one_sided_packets != before;
}

/*
 * Credits run out, so that the program has to show again that it waits for the replies. One that
 * does not would otherwise be held to its peer's pace for good.
 */
NOINLINE void polling_await_reply(struct shard *shard)
{
	struct polling *polling = &shard->polling;
	struct reply_wait *wait = &polling->reply_wait;
	uint64_t by_loop = polling->one_sided_by_loop - wait->by_loop_seen;
	bool has_polled_reply = polling->one_sided_packets - wait->packets_seen > by_loop;

	assert(shard_is_locked(shard));
	wait->wakeups = by_loop && !has_polled_reply ? wait->wakeups + 1 : 0;
	if (wait->wakeups >= WAKEUPS_FOR_CREDITS)
		wait->credits = REPLY_CREDITS;
	if (wait->credits) {
		wait->credits--;
		if (!has_polled_reply && !spin_for_reply(shard))
			wait->credits = wait->wakeups = 0;
	}
	wait->packets_seen = polling->one_sided_packets;
	wait->by_loop_seen = polling->one_sided_by_loop;
}

/* The loop */

static bool receive_in_loop(struct shard *shard)
{
	struct polling *polling = &shard->polling;
	uint64_t before = polling->one_sided_packets;
	bool has_more;

	polling->is_loop_receiving = true;
	has_more = polling_ops.receive(shard);
	polling->is_loop_receiving = false;
	polling->one_sided_by_loop += polling->one_sided_packets - before;
	return has_more;
}

/* Each packet extends the spin. Returns true if packets were still coming when time ran out. */
static bool spin_for_one_sided(struct shard *shard, uint64_t end_ns)
{
	struct polling *polling = &shard->polling;
	uint64_t now_ns = clock_now_ns(), limit_ns = now_ns + POLL_BUDGET_NS;

	polling->one_sided_seen = polling->one_sided_packets;
	add_spinners(shard, 1);
	while (now_ns < MIN(end_ns, limit_ns) && !polling->is_on && !loop_has_due_shards()) {
		uint64_t before = polling->one_sided_packets;

		for (int i = 0; i < SPINS_PER_CLOCK_READING; i++) {
			spin_once(shard);
			polling_ops.poll_udp(shard, true);
		}
		now_ns = clock_now_ns();
		if (polling->one_sided_packets != before)
			end_ns = now_ns + SPIN_NS;
	}
	add_spinners(shard, -1);
	spin_end(&polling->loop_spin, end_ns,
		 polling->one_sided_packets != polling->one_sided_seen);
	return now_ns >= limit_ns;
}

/*
 * A remote sender can have only one socket buffer of data in flight. So on a busy machine its
 * WRITEs move only while both ends have a core, and a pause most likely means that the sender has
 * been preempted. If the loop slept until the next packet, it would get a core only after the
 * sender's next time slice. So it naps, which is to sleep for NAP_NS, and then spins again. The
 * naps are counted by the bytes received, so that light traffic causes few spins.
 */
static bool has_earned_nap(const struct polling *polling)
{
	return polling->stream_bytes >= STREAM_BYTES_PER_NAP;
}

static void end_nap(struct timer *timer)
{
	struct polling *polling = container_of(timer, struct polling, nap);

	polling->is_streaming = true;
	spin_allow(&polling->loop_spin);
}

static void start_nap(struct shard *shard)
{
	struct polling *polling = &shard->polling;

	polling->stream_bytes = MIN(polling->stream_bytes - STREAM_BYTES_PER_NAP,
				    (uint64_t)(MOST_NAPS - 1) * STREAM_BYTES_PER_NAP);
	polling->nap.fire = end_nap;
	timer_start(&shard->timers, &polling->nap, NAP_NS);
}

/* Only one-sided traffic is spun for. All else wakes a thread, which may need this core. */
void polling_serve(struct shard *shard)
{
	struct polling *polling = &shard->polling;
	bool has_more = receive_in_loop(shard), was_streaming = polling->is_streaming;
	uint64_t end_ns;

	polling->is_streaming = false;
	if (has_earned_nap(polling))
		spin_allow(&polling->loop_spin);
	if ((was_streaming || polling->one_sided_packets != polling->one_sided_seen) &&
	    !polling->mask && (end_ns = spin_begin(&polling->loop_spin, 1)))
		has_more = polling->is_streaming = spin_for_one_sided(shard, end_ns);
	if (was_streaming || polling->is_streaming)
		polling_ops.set_udp_streaming(shard, polling->is_streaming);
	if (has_earned_nap(polling) && !polling->is_streaming && !polling->mask &&
	    !timer_is_running(&polling->nap))
		start_nap(shard);
	polling->one_sided_seen = polling->one_sided_packets;
	if (has_more)
		loop_serve_soon(shard);
}

static void alarm_rang(void *owner)
{
	struct shard *shard = owner;

	receive_in_loop(shard);
	/* A poller that has lost its core may have left answers there, which are not overdue. */
	if (shard->polling.is_on)
		polling_ops.poll_udp(shard, true);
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
	atomic_exchange(&shard->is_in_use, true);
	shard->alarm_fd =
		descriptor_adopt(sys(timerfd_create, CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK));
	if (shard->alarm_fd < 0)
		return shard->alarm_fd;
	shard->polling.tick.fire = tick;
	shard->alarm_ns = TIMER_NEVER;
	shard->timers.needs_review = true;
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
}
