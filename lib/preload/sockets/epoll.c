#include "preload/sockets/epoll.h"

#include <fcntl.h>

#include "base/clock.h"
#include "base/sys.h"
#include "preload/replace.h"
#include "preload/sockets/direct.h"

/*
 * By descriptor, the set that it was last put in. Programs add sockets before they connect them, so
 * this is noted for all, and may be out of date for those that are not direct.
 */
static struct membership {
	struct epoll_event event;
	int set;
	bool is_known;
	struct list in_moved; /* linked while it is in the set's repoll set */
	int rsocket;
} memberships[MAX_DESCRIPTORS];

static struct list moved = LIST_INIT(moved);

/* By set, its repoll set plus one. */
static _Atomic int inner_sets[MAX_DESCRIPTORS];
static int highest_set;

/* As the data of an event, it stands for the repoll set. */
static char marker;

static int inner_set(int set)
{
	return set >= 0 && set < MAX_DESCRIPTORS ? inner_sets[set] - 1 : -1;
}

static int need_inner_set(int set)
{
	int err, inner = inner_set(set);

	if (inner >= 0 || set < 0 || set >= MAX_DESCRIPTORS)
		return inner >= 0 ? inner : -EBADF;
	inner = sys_result(repoll_create(O_CLOEXEC));
	if (inner < 0)
		return inner;
	inner_sets[set] = inner + 1;
	highest_set = MAX(highest_set, set);
	err = sys(epoll_ctl, set, EPOLL_CTL_ADD, inner,
		  &(struct epoll_event){ EPOLLIN, { &marker } });
	if (err) {
		inner_sets[set] = 0;
		rclose(inner);
	}
	return err ? err : inner;
}

static int move_in(int set, int fd, int rsocket, struct epoll_event *event)
{
	int inner = need_inner_set(set);
	int err = inner < 0 ? inner : -repoll_ctl(inner, EPOLL_CTL_ADD, rsocket, event);

	if (err)
		return err;
	memberships[fd] = (struct membership){ *event, set, true, .rsocket = rsocket };
	list_append(&moved, &memberships[fd].in_moved);
	return 0;
}

void epoll_take_over(int fd, int rsocket)
{
	struct membership *membership = &memberships[fd];

	if (membership->is_known && !sys(epoll_ctl, membership->set, EPOLL_CTL_DEL, fd, NULL))
		move_in(membership->set, fd, rsocket, &membership->event);
}

void epoll_drop(int fd)
{
	struct membership *membership = &memberships[fd];

	if (list_is_linked(&membership->in_moved))
		repoll_ctl(inner_set(membership->set), EPOLL_CTL_DEL, membership->rsocket, NULL);
	list_remove(&membership->in_moved);
	membership->is_known = false;
}

void epoll_hand_back(int fd)
{
	struct membership *membership = &memberships[fd];

	if (list_is_linked(&membership->in_moved))
		sys(epoll_ctl, membership->set, EPOLL_CTL_ADD, fd, &membership->event);
	epoll_drop(fd);
}

void epoll_close_set(int fd)
{
	if (inner_set(fd) < 0)
		return;
	sockets_lock();
	list_for_each(node, &moved) {
		const struct membership *membership =
			container_of(node, struct membership, in_moved);

		if (membership->set == fd)
			epoll_drop((int)(membership - memberships));
	}
	rclose(inner_set(fd));
	inner_sets[fd] = 0;
	sockets_unlock();
}

/* The fork has bridged every socket, so the repoll sets are empty, and none is the child's. */
void epoll_forget_in_child(void)
{
	while (list_pop(&moved))
		continue;
	for (int set = 0; set <= highest_set; set++)
		if (inner_sets[set]) {
			rclose(inner_set(set));
			inner_sets[set] = 0;
		}
}

/* Returns 1 if the socket has to be bridged first, because it is to be in a second set. */
static int change_direct(int set, int op, int fd, int rsocket, struct epoll_event *event)
{
	struct membership *membership = &memberships[fd];
	bool is_moved = list_is_linked(&membership->in_moved),
	     is_member = is_moved && membership->set == set;

	if (op != EPOLL_CTL_DEL && !event)
		return -EFAULT;
	if (op == EPOLL_CTL_ADD && !is_member)
		return is_moved ? 1 : move_in(set, fd, rsocket, event);
	if (!is_member)
		return -ENOENT;
	if (op == EPOLL_CTL_DEL) {
		epoll_drop(fd);
		return 0;
	}
	if (op == EPOLL_CTL_MOD)
		membership->event = *event;
	return -repoll_ctl(inner_set(set), op, rsocket, event);
}

REPLACE(int, epoll_ctl, int set, int op, int fd, struct epoll_event *event)
{
	struct call call = call_begin(fd, OUTWARD);
	int result = 1;

	if (call.direct) {
		sockets_lock();
		if (call.direct->fd == fd)
			result = change_direct(set, op, fd, call.direct->rsocket, event);
		sockets_unlock();
		call_end(&call);
	}
	if (result <= 0 || (result = direct_to_bridge(fd)))
		return (int)sys_return(result);
	result = NEXT(epoll_ctl)(set, op, fd, event);
	if (!result && op != EPOLL_CTL_DEL && fd < MAX_DESCRIPTORS)
		memberships[fd] = (struct membership){ *event, set, true };
	return result;
}

/* Put the direct sockets that are ready in the place of the marker, if that is among the events. */
static int expand(int set, struct epoll_event *events, int count, int room)
{
	for (int i = 0; i < count; i++) {
		int inner_count;

		if (events[i].data.ptr != &marker)
			continue;
		events[i] = events[--count];
		inner_count = repoll_wait(inner_set(set), events + count, room - count, 0);
		return count + MAX(inner_count, 0);
	}
	return count;
}

REPLACE(int, epoll_pwait, int set, struct epoll_event *events, int room, int timeout_ms,
	const sigset_t *mask)
{
	uint64_t deadline_ns = timeout_ms > 0 ? clock_now_ns() + timeout_ms * NS_PER_MS : 0;
	int count;

	while ((count = NEXT(epoll_pwait)(set, events, room, timeout_ms, mask)) > 0) {
		count = expand(set, events, count, room);
		if (count || (timeout_ms >= 0 && !(timeout_ms = clock_ms_until(deadline_ns))))
			break;
	}
	return count;
}

REPLACE(int, epoll_wait, int set, struct epoll_event *events, int room, int timeout_ms)
{
	return replaced_epoll_pwait(set, events, room, timeout_ms, NULL);
}

/* If the marker comes alone, and in vain, it returns early. */
REPLACE(int, epoll_pwait2, int set, struct epoll_event *events, int room,
	const struct timespec *timeout, const sigset_t *mask)
{
	return expand(set, events, NEXT(epoll_pwait2)(set, events, room, timeout, mask), room);
}
