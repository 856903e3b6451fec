#include "fabric/progress.h"

#include "base/clock.h"
#include "shm/link.h"
#include "udp/port.h"

#define LEASE_NS NS_PER_MS
/* A poller runs the timers, to save the loop from taking its core. The loop gives it this long. */
#define GRACE_NS (250 * NS_PER_US)
enum { POLLS_PER_LOOK = 16 };
/* Long enough for a peer that sleeps to wake, or two waiters would never catch up. */
#define SPIN_NS (100 * NS_PER_US)
/* The longest that the loop keeps its timers and its other descriptors waiting. */
#define STINT_NS (250 * NS_PER_US)

/* The wire has one bell for all kinds, so a one-sided request ends its lease for this many. */
enum { WIRE_WARINESS_LEASES = 100 };

static atomic_bool has_polled, is_wire_leased;
static bool has_waited;
static unsigned leased, muted; /* sets of enum bell */
static unsigned armed_cqs, sleepers, spinners;

static struct {
	alignas(CACHE_LINE) atomic_bool is_set;
} attended[LANE_COUNT];

/*
 * Programs that talk by plain WRITEs wait for an answer by watching their memory, and the loop
 * would have to be woken for it. If the poll for their own WRITE stays a moment, it takes the
 * answer in.
 */
static struct {
	atomic_bool has_come; /* since our latest request */
	atomic_bool is_expected;
	struct backoff habit;
} answer;

/* Of what is received under the engine lock. */
static uint64_t wire_arrivals, one_sided_arrivals;
static unsigned wire_wariness;

static void renew_lease(struct timer *timer);

/* Runs for as long as the lease does. */
static struct timer lease = { .fire = renew_lease };

/* All lanes read these flags, so they are written only when they change. */
static void set(atomic_bool *flag, bool value)
{
	if (load_relaxed(flag) != value)
		store_relaxed(flag, value);
}

void progress_note_arrival(enum bell kind, bool is_from_wire)
{
	if (kind == BELL_FOR_ONE_SIDED)
		set(&answer.has_come, true);
	if (!lanes_are_joined)
		return;
	wire_arrivals += is_from_wire;
	one_sided_arrivals += kind == BELL_FOR_ONE_SIDED;
	if (is_from_wire && kind == BELL_FOR_ONE_SIDED)
		wire_wariness = WIRE_WARINESS_LEASES;
}

static bool serve(bool reads_wire)
{
	bool has_more = links_serve();

	if (reads_wire)
		endpoints_serve();
	engine_run_tasks();
	return has_more;
}

/* Leases */

/* The threads that were asleep or spinning are not in the child, nor is the timer. */
static void start_afresh_in_child(struct task *hook)
{
	leased = muted = sleepers = spinners = 0;
	is_wire_leased = false;
}

static unsigned bells_to_mute(void)
{
	if (spinners)
		return BELL_FOR_ALL;
	return leased & ~(armed_cqs ? BELL_FOR_COMPLETION : 0) & ~(sleepers ? BELL_FOR_CM : 0);
}

/* What came in while a bell was muted has woken nobody, so it is looked for here. */
static void update_bells(void)
{
	static struct task fork_hook = { .run = start_afresh_in_child };
	unsigned old = muted;

	engine_on_fork(&fork_hook);
	muted = bells_to_mute();
	if (muted != old)
		links_mute(muted);
	if (old & ~muted && links_serve())
		engine_wake_loop();
}

static void lease_wire(bool is_leased)
{
	if (is_leased != load_relaxed(&is_wire_leased))
		endpoints_watch(!is_leased);
	store_relaxed(&is_wire_leased, is_leased);
}

/* Reading the wire costs each poll a system call, so it is leased only while it is in use. */
static void renew_lease(struct timer *timer)
{
	static uint64_t wire_seen;
	bool polls =
		atomic_exchange_explicit(&has_polled, false, memory_order_relaxed) && !armed_cqs;

	leased = (polls ? BELL_FOR_COMPLETION : 0) | (has_waited && !sleepers ? BELL_FOR_CM : 0);
	has_waited = false;
	engine_allow_grace(polls ? GRACE_NS : 0);
	udp_release_ack();
	lease_wire(polls && wire_arrivals != wire_seen && !wire_wariness);
	wire_seen = wire_arrivals;
	wire_wariness -= polls && wire_wariness;
	if (leased)
		timer_start(&engine_timers, &lease, LEASE_NS);
	update_bells();
}

void progress_expect_sleep(enum bell kind)
{
	if (kind == BELL_FOR_CM) {
		sleepers++;
	} else {
		armed_cqs++;
		lease_wire(false);
	}
	leased &= ~kind;
	update_bells();
}

void progress_expect_waking(enum bell kind)
{
	--*(kind == BELL_FOR_CM ? &sleepers : &armed_cqs);
}

/* Polling */

bool progress_poll(unsigned lane, unsigned count)
{
	set(&has_polled, true);
	set(&attended[lane].is_set, true);
	if (count % POLLS_PER_LOOK == 0 && engine_has_timer_due()) {
		engine_lock();
		/* An answer that is waiting must not be taken for one that is overdue. */
		serve(is_wire_leased);
		engine_run_timers();
		engine_unlock();
	}
	return berths_may_have_work(lane) || load_relaxed(&is_wire_leased);
}

void progress_help(unsigned lane)
{
	bool is_needed = false;

	for (unsigned other = 0; other < load_relaxed(&lane_count); other++) {
		if (other == lane)
			continue;
		is_needed |= !load_relaxed(&attended[other].is_set) && berths_may_have_work(other);
		set(&attended[other].is_set, false);
	}
	if (is_needed) {
		engine_lock();
		serve(false);
		engine_unlock();
	}
}

void progress_make(unsigned lane)
{
	if (!lanes_are_joined && !load_relaxed(&is_wire_leased) && links_serve_in(lane)) {
		engine_run_tasks_in(lane);
		return;
	}
	engine_widen(lane);
	serve(is_wire_leased);
}

/* Spinning */

struct spin {
	bool (*is_done)(const void *argument);
	const void *argument;
	const _Atomic bool *hint; /* may be NULL */
	bool reads_wire;
};

/* Returns false if SPIN_NS pass first. */
static bool spin_until_done(const struct spin *spin)
{
	uint64_t end_ns = clock_now_ns() + SPIN_NS;
	bool is_late = false;

	while (!spin->is_done(spin->argument) && !is_late) {
		engine_unlock();
		do
			is_late = clock_now_ns() >= end_ns;
		while (!is_late && !spin->reads_wire && !berths_may_have_work(LANE_ANY) &&
		       !(spin->hint && *spin->hint));
		engine_lock();
		serve(spin->reads_wire);
	}
	return spin->is_done(spin->argument);
}

static void add_spinners(int count)
{
	spinners += count;
	update_bells();
}

bool progress_wait(bool (*is_done)(const void *argument), const void *argument,
		   const _Atomic bool *hint, bool is_for_cm)
{
	bool has_come;

	add_spinners(1);
	has_come = spin_until_done(&(struct spin){ is_done, argument, hint, is_wire_leased });
	has_waited |= is_for_cm && has_come;
	add_spinners(-1);
	return has_come;
}

void progress_note_one_sided_request(void)
{
	set(&answer.is_expected, load_relaxed(&answer.has_come));
	set(&answer.has_come, false);
}

static bool is_answered(const void *unused)
{
	return load_relaxed(&answer.has_come);
}

void progress_linger(unsigned lane)
{
	if (!load_relaxed(&answer.is_expected))
		return;
	store_relaxed(&answer.is_expected, false);
	if (is_answered(NULL))
		return;
	engine_widen(lane);
	if (backoff_should_try(&answer.habit))
		backoff_record(&answer.habit, progress_wait(is_answered, NULL, NULL, false));
}

static bool has_more_arrived(const void *seen)
{
	return one_sided_arrivals != *(const uint64_t *)seen;
}

/* Returns true if packets were still coming when its time was up. */
static bool serve_stint(struct backoff *habit, bool reads_wire)
{
	uint64_t end_ns = clock_now_ns() + STINT_NS, first = one_sided_arrivals, seen;
	bool is_busy;

	add_spinners(1);
	do {
		seen = one_sided_arrivals;
		is_busy = spin_until_done(
			&(struct spin){ has_more_arrived, &seen, NULL, reads_wire });
	} while (is_busy && !has_polled && clock_now_ns() < end_ns);
	backoff_record(habit, one_sided_arrivals != first);
	add_spinners(-1);
	return is_busy;
}

bool progress_serve(void)
{
	static uint64_t seen, wire_seen;
	static struct backoff habit;
	bool has_more;

	if (!timer_is_running(&lease))
		renew_lease(NULL);
	/* Ringing has muted a link. */
	links_mute(muted);
	has_more = serve(false);
	/* All else wakes a thread of the program, which may need our core. */
	if (!leased && !spinners && one_sided_arrivals != seen && backoff_should_try(&habit))
		has_more |= serve_stint(&habit, wire_arrivals != wire_seen);
	seen = one_sided_arrivals;
	wire_seen = wire_arrivals;
	return has_more;
}
