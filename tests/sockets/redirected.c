/*
 * rdma-core's librspreload points the whole process's epoll calls at ours, including the calls
 * of our own libraries. This program does the same, by defining them.
 */
#include <unistd.h>

#include "base/util.h"
#include "pairs.h"

EXPORT int epoll_create1(int flags)
{
	return repoll_create(flags);
}

EXPORT int epoll_ctl(int set, int op, int fd, struct epoll_event *event)
{
	return repoll_ctl(set, op, fd, event) ? -1 : 0;
}

EXPORT int epoll_wait(int set, struct epoll_event *events, int room, int timeout_ms)
{
	return repoll_wait(set, events, room, timeout_ms);
}

static void connect_and_write(int parent, uint16_t port)
{
	connect_near("127.0.0.1", port);
	hear(parent);
	ck_assert_int_eq(rwrite(near, "x", 1), 1);
	hear(parent);
}

TEST(a_connection_works_when_epoll_is_repoll)
{
	struct process peer = spawn(connect_and_write, start_listening("127.0.0.1", 1));
	struct epoll_event event = { EPOLLIN, { .u32 = 7 } };
	int set = epoll_create1(0);

	far = raccept(listening, NULL, NULL);
	assert_ok(epoll_ctl(set, EPOLL_CTL_ADD, far, &event));
	tell(peer.fd, 0);
	event.data.u32 = 0;
	ck_assert_int_eq(epoll_wait(set, &event, 1, PATIENCE_MS), 1);
	ck_assert_uint_eq(event.data.u32, 7);
	tell(peer.fd, 0);
	join(peer);
}
END_TEST
