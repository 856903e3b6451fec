/* One run: a storm of calls and faults, a calm in which all must settle, and an orderly end. */
#include "world.h"

/* Senders that wait for a receive rightly take millions of steps. */
enum { CALLS = 200, MOST_STEPS = 20000000 };

struct host hosts[HOSTS];
static unsigned steps;

static void transmit_all(void)
{
	for (bool is_busy = true; is_busy;) {
		is_busy = false;
		REQUIRE(steps++ < MOST_STEPS, "nothing goes round for ever");
		for_each_end(end) {
			failover_notify(end);
			if (end->is_awake) {
				end->is_awake = false;
				traffic_transmit(end);
				is_busy = true;
			}
		}
	}
}

static void pass_time(uint64_t time_ns)
{
	uint64_t end_ns = sim_now_ns + time_ns;

	do
		transmit_all();
	while (sim_fire_next(end_ns));
	sim_now_ns = end_ns;
}

static void make_trouble(struct host *host)
{
	if (sim_random(2)) {
		narrate("host %td restarts", host - hosts);
		program_crash(host);
		program_boot(host);
	} else {
		network.isolated = network.isolated < 0 ? (int)(host - hosts) : -1;
		network.was_ever_cut = true;
		narrate("host %d is cut off", network.isolated);
	}
}

static void call_at_random(struct end *end, unsigned recklessness)
{
	if (sim_random(100) >= recklessness) {
		program_answer(end);
		if (end->phase == GONE || (end->phase == OVER && !sim_random(3)))
			program_destroy(end);
		else if (!sim_random(3))
			program_connect(end, &hosts[sim_random(HOSTS)]);
		for (unsigned count = sim_random(DEPTH); count; count--)
			traffic_post_send(end);
		traffic_post_recvs(end, sim_random(DEPTH));
		failover_call_at_random(end);
	} else if (sim_random(8)) {
		(void (*[])(struct end *)){ program_reject, program_disconnect,
					    program_destroy }[sim_random(3)](end);
	} else {
		make_trouble(end->host);
	}
}

/* One network at a time fails. */
static void change_networks(void)
{
	network.down = (int)sim_random(NETWORKS + 1) - 1;
	network.was_ever_down = true;
	narrate("network %d is down", network.down);
}

static unsigned percent_up_to(unsigned most)
{
	return sim_random(3) ? sim_random(most + 1) : 0;
}

static void storm(void)
{
	unsigned recklessness = percent_up_to(30), pace = 8 + sim_random(19);
	unsigned instability = sim_random(2) ? percent_up_to(10) : 0;

	network = (struct network){ .delay_ns = NS_PER_US << sim_random(12),
				    .isolated = -1,
				    .down = -1 };
	network.loss = percent_up_to(25);
	network.duplication = percent_up_to(20);
	network.lateness = percent_up_to(20);
	for (int i = 0; i < CALLS; i++) {
		struct host *host = &hosts[sim_random(HOSTS)];

		if (sim_random(100) < instability)
			change_networks();
		call_at_random(&host->ends[sim_random(ENDS)], recklessness);
		pass_time(NS_PER_US << sim_random(pace));
	}
}

/* The programs answer everything, until well after the longest wait that an MRA can buy. */
static void calm(void)
{
	network.loss = network.duplication = network.lateness = 0;
	network.isolated = network.down = -1;
	for (uint64_t time_ns = NS_PER_MS; time_ns < 5000 * NS_PER_S; time_ns *= 2) {
		bool is_settled = time_ns > 64 * NS_PER_S;

		for_each_end(end) {
			program_answer(end);
			if (end->phase == OVER || end->phase == GONE)
				program_destroy(end);
			traffic_post_recvs(end, DEPTH);
			is_settled &= end->phase == UNUSED || end->conn.state == CM_ESTABLISHED;
		}
		if (is_settled)
			return;
		pass_time(time_ns);
	}
	broken("every attempt has an outcome");
}

static void check_survivor(const struct end *end)
{
	const struct end *peer = traffic_peer(end);

	REQUIRE(peer && peer->phase == CONNECTED && traffic_peer(peer) == end,
		"no connection stays half open");
	REQUIRE(end->sends_done == end->sends_posted, "all work completes");
	failover_check_survivor(end, peer);
}

static void wind_up(void)
{
	for_each_end(end)
		if (end->phase != UNUSED)
			check_survivor(end);
	for (int turn = 0; turn < 2; turn++) {
		for_each_end(end)
			if (end->phase != CONNECTED || end < traffic_peer(end) || turn)
				program_disconnect(end);
		pass_time(10 * NS_PER_S);
	}
	REQUIRE(!sim_timers.first, "no timer outlasts the timewait");
	for_each_end(end) {
		REQUIRE(end->phase == UNUSED || end->phase == GONE, "a disconnect runs its course");
		REQUIRE(!its_host->cm.by_remote_id.count && !its_host->cm.by_remote_qpn.count,
			"no record outlasts the timewait");
		program_destroy(end);
	}
	for (int i = 0; i < HOSTS * HOSTS * NETWORKS; i++)
		REQUIRE(!hosts[i % HOSTS].cwnds[i / HOSTS].in_flight, "cwnds are given back");
}

void run(unsigned seed)
{
	sim_seed(seed);
	sim_now_ns = steps = 0;
	traffic_reset();
	for (int i = 0; i < HOSTS; i++)
		program_boot(&hosts[i]);
	storm();
	calm();
	wind_up();
}
