/* Each packet in flight is a timer, so unequal delays are what reorders them. */
#include <stdlib.h>

#include "world.h"

struct parcel {
	struct timer timer;
	struct host *to;
	struct path from;
	bool is_mad;
	size_t size;
	uint8_t bytes[];
};

struct network network;

struct path network_path(const struct host *from, const struct host *to)
{
	return (struct path){ .local.raw = { from - hosts },
			      .remote.raw = { to - hosts },
			      .peer = PEER_OTHER_HOST };
}

struct host *network_host_at(const struct path *path)
{
	return &hosts[path->remote.raw[0]];
}

static void arrive(struct timer *timer)
{
	struct parcel *parcel = container_of(timer, struct parcel, timer);

	if (parcel->is_mad)
		cm_receive(&parcel->to->cm, parcel->bytes, &parcel->from);
	else
		traffic_receive(parcel->to, parcel->bytes, parcel->size, &parcel->from);
	free(parcel);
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
	    sim_random(100) < network.loss)
		return;
	do {
		struct parcel *parcel = malloc(sizeof(*parcel) + size);

		REQUIRE(parcel, "the test has memory");
		*parcel = (struct parcel){
			{ .fire = arrive }, host, network_path(host, from), is_mad, size
		};
		memcpy(parcel->bytes, bytes, size);
		timer_start(&sim_timers, &parcel->timer, delay_ns());
	} while (sim_random(100) < network.duplication);
}
