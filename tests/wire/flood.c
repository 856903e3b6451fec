/* A stream of requests that nobody follows up. */
#include <malloc.h>
#include <stdlib.h>

#include "script.h"

enum { REQUESTS = 100000, BETWEEN_MESSAGES = 250, BACKLOG = 1024 };

static void echo_then_connect_again(int parent, uint16_t unused)
{
	static struct end latecomer;

	connect_to(&client, ip(NEAR, hear(parent)));
	for (int i = 0; i < REQUESTS / BETWEEN_MESSAGES; i++) {
		expect_text(&client, "still there?");
		post_recv(&client, 0, 64);
		send_text(&client, "yes");
	}
	hear(parent);
	connect_to(&latecomer, ip(NEAR, PORT));
	hear(parent);
}

/* The second time, they are for a port where nobody listens. */
LOOP_TEST(a_flood_of_requests_takes_bounded_memory_and_stops_no_traffic, 2)
{
	struct process peer;
	struct mad request;
	size_t before;
	int queued = 0;

	make_hosts();
	script_from(PORT);
	peer = spawn_far(echo_then_connect_again, 0);
	tell(peer.fd, listen_at(ip(NEAR, PORT)));
	accept_next(&server);
	request = request_for(NEAR);
	request.service_id += _i;
	before = mallinfo2().uordblks;
	for (int i = 0; i < REQUESTS; i++) {
		request.local_id = request.qpn = i + 2;
		send_mad(request, -1);
		if (i % BETWEEN_MESSAGES == BETWEEN_MESSAGES - 1) {
			send_text(&server, "still there?");
			expect_text(&server, "yes");
			post_recv(&server, 0, 64);
		}
	}
	ck_assert_uint_lt(mallinfo2().uordblks, before + (4 << 20));
	settle();
	for (; is_readable(listener.channel->fd, 0); queued++) {
		expect(&listener, RDMA_CM_EVENT_CONNECT_REQUEST, 0);
		assert_ok(rdma_destroy_id(listener.event.id));
	}
	ck_assert_int_eq(queued, _i ? 0 : BACKLOG);
	tell(peer.fd, 0);
	accept_next(&server);
	tell(peer.fd, 0);
	join(peer);
}
