/* Each packet in flight is a timer, so unequal delays are what reorders them. */
#include <stdlib.h>

#include "world.h"

struct delivery {
	struct timer timer;
	struct host *to;
	struct path from;
	bool is_mad;
	size_t size;
	uint8_t bytes[];
};

struct network network;

/* An address is the host's number, the network's, and a byte that keeps it from being zero. */
struct path network_path(const struct host *from, const struct host *to, unsigned which)
{
	return (struct path){ .local.raw = { from - hosts, which, 1 },
			      .remote.raw = { to - hosts, which, 1 },
			      .peer = PEER_OTHER_HOST };
}

unsigned network_of(const struct path *path)
{
	return path->remote.raw[1];
}

struct cwnd *network_cwnd(struct host *from, const struct path *to)
{
	return &from->cwnds[(network_host_at(to) - hosts) * NETWORKS + network_of(to)];
}

struct host *network_host_at(const struct path *path)
{
	return &hosts[path->remote.raw[0]];
}

static void arrive(struct timer *timer)
{
	struct delivery *delivery = container_of(timer, struct delivery, timer);

	if (delivery->is_mad)
		cm_receive(&delivery->to->cm, delivery->bytes, &delivery->from);
	else
		traffic_receive(delivery->to, delivery->bytes, delivery->size, &delivery->from);
	free(delivery);
}

/* A late packet may be so by anything from a microsecond to four seconds. */
static uint64_t delay_ns(void)
{
	if (sim_random(100) < network.lateness)
		return network.delay_ns + (NS_PER_US << sim_random(23));
	/* The rest keep their order, which timers that are due together need not. */
	network.latest_ns = MAX(network.latest_ns + 1, sim_now_ns + network.delay_ns);
	return network.latest_ns - sim_now_ns;
}

void network_send(const struct host *from, const struct path *to, bool is_mad, const uint8_t *bytes,
		  size_t size)
{
	struct host *host = network_host_at(to);

	if (host - hosts == network.isolated || from - hosts == network.isolated ||
	    (int)network_of(to) == network.down || sim_random(100) < network.loss)
		return;
	do {
		struct delivery *delivery = malloc(sizeof(*delivery) + size);

		REQUIRE(delivery, "the test has memory");
		*delivery = (struct delivery){ { .fire = arrive },
					       host,
					       network_path(host, from, network_of(to)),
					       is_mad,
					       size };
		memcpy(delivery->bytes, bytes, size);
		timer_start(&sim_timers, &delivery->timer, delay_ns());
	} while (sim_random(100) < network.duplication);
}
