#include "preload/sockets/announce.h"

#include "preload/replace.h"
#include "preload/sockets/connection.h"
#include "preload/sockets/descriptors.h"
#include "preload/sockets/notes.h"
#include "preload/sockets/reads.h"

/* Each of the kernel's events is compared with each announcement, so there must not be too many. */
enum { MAX_ANNOUNCEMENTS = 256 };

/* Our ends of the bridges that are being announced. Guarded by the lock. */
static struct pollfd ends[MAX_ANNOUNCEMENTS];

/* Only the kernel can disarm EPOLLONESHOT, or choose between EPOLLEXCLUSIVE waiters. */
static bool is_simple(uint32_t events)
{
	return events & EPOLLIN && !(events & (EPOLLONESHOT | EPOLLEXCLUSIVE));
}

/* Half of the room is left to the kernel, for the program's other descriptors. */
static bool may_announce(const struct bridge *bridge, const struct announcements *call)
{
	return call->count < MIN(call->room / 2, MAX_ANNOUNCEMENTS) && reads_are_all_seen(bridge) &&
	       !bridge->inward.is_blocked && !bridge->outward.is_blocked;
}

static bool is_queue_empty(struct bridge *bridge)
{
	if (bridge->may_have_queued && hint_verify(bridge->read_fd) == bridge->by_id.key)
		bridge->may_have_queued = poll_now(bridge->read_fd, POLLIN);
	return !bridge->may_have_queued;
}

/* Returns whether the bridge needs no other polling. */
static bool announce(struct bridge *bridge, void *announcements)
{
	struct announcements *call = announcements;
	struct epoll_event event;
	ssize_t size;

	if (!may_announce(bridge, call) ||
	    !notes_find_registration(bridge->read_fd, bridge->by_id.key, call->set, &event) ||
	    !is_simple(event.events))
		return false;
	size = rrecv(bridge->rsocket, &(char){ 0 }, 1, MSG_PEEK);
	if (size < 0 && errno == EAGAIN)
		return true;
	if (size <= 0 || !is_queue_empty(bridge))
		return false;
	event.events &= EPOLLIN | EPOLLRDNORM;
	ends[call->count] = (struct pollfd){ bridge->end };
	call->events[call->count++] = event;
	bridge->is_announced = true;
	reads_ask_for_report(bridge);
	connections_activity++;
	return true;
}

/*
 * A socket that was closed by a raw system call has left its epoll set, and our end has hung up. If
 * any has, all the announcements are withdrawn, and the next poll queues their data.
 */
unsigned announcements_gather(struct announcements *call)
{
	unsigned polled = bridges_poll(announce, call);

	if (call->count && poll_many_now(ends, call->count))
		call->count = 0;
	return polled;
}

/* A program may free what an event points to, so no registration may be reported twice. */
int announcements_complete(const struct announcements *call)
{
	struct epoll_event *events = call->events, *others = events + call->count;
	int total = call->count;
	int count = NEXT_LIKE(epoll_wait, epoll_wait)(call->set, others, call->room - total, 0);

	if (!total || count <= 0)
		return count ? count : total;
	for (int i = 0; i < count; i++) {
		int same = 0;

		while (same < call->count && events[same].data.u64 != others[i].data.u64)
			same++;
		if (same < call->count)
			events[same].events |= others[i].events;
		else
			events[total++] = others[i];
	}
	return total;
}
