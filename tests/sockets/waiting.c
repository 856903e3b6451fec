/* rpoll, rselect and repoll, over rsockets and ordinary descriptors together. */
#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

#include "pairs.h"

static int set, pipe_ends[2];

static void add(int op, int fd, uint32_t events)
{
	ck_assert_int_eq(repoll_ctl(set, op, fd, &(struct epoll_event){ events, { .fd = fd } }), 0);
}

static void prepare(uint32_t flags)
{
	make_pair();
	assert_ok(pipe(pipe_ends));
	set = repoll_create(O_CLOEXEC);
	add(EPOLL_CTL_ADD, far, EPOLLIN | flags);
	add(EPOLL_CTL_ADD, pipe_ends[0], EPOLLIN);
}

/* Each returns the one descriptor that is readable, or 0 if the time has passed. */

static int by_poll(int timeout_ms)
{
	struct pollfd fds[] = { { far, POLLIN }, { -1, POLLIN }, { pipe_ends[0], POLLIN } };
	int count = rpoll(fds, 3, timeout_ms);

	ck_assert_int_eq(count, !!fds[0].revents + !!fds[1].revents + !!fds[2].revents);
	return count ? fds[fds[0].revents ? 0 : 2].fd : 0;
}

static int by_select(int timeout_ms)
{
	fd_set in;
	int count;

	FD_ZERO(&in);
	FD_SET(far, &in);
	FD_SET(pipe_ends[0], &in);
	count = rselect(FD_SETSIZE, &in, NULL, NULL,
			&(struct timeval){ timeout_ms / 1000, timeout_ms % 1000 * 1000L });
	ck_assert_int_eq(count, FD_ISSET(far, &in) + FD_ISSET(pipe_ends[0], &in));
	return count ? (FD_ISSET(far, &in) ? far : pipe_ends[0]) : 0;
}

static int by_epoll(int timeout_ms)
{
	struct epoll_event event;
	int count = repoll_wait(set, &event, 1, timeout_ms);

	ck_assert_int_ge(count, 0);
	return count ? event.data.fd : 0;
}

static void *write_to_sleeper(void *fd)
{
	await_sleep();
	ck_assert_int_eq((fd == &near ? rwrite : write)(*(int *)fd, "x", 1), 1);
	return NULL;
}

LOOP_TEST(a_sleeper_wakes_for_either_kind_and_reports_it_until_it_is_read, 3)
{
	int (*await)(int timeout_ms) = (int (*[])(int)){ by_poll, by_select, by_epoll }[_i];
	pthread_t writer;

	prepare(0);
	for (int round = 0; round < 4; round++) {
		int readable = round % 2 ? far : pipe_ends[0];

		ck_assert_int_eq(await(round / 2 * 10), 0);
		assert_ok(pthread_create(&writer, NULL, write_to_sleeper,
					 round % 2 ? &near : &pipe_ends[1]));
		ck_assert_int_eq(await(PATIENCE_MS), readable);
		ck_assert_int_eq(await(0), readable);
		ck_assert_int_eq((round % 2 ? rread : read)(readable, &(char){ 0 }, 1), 1);
		assert_ok(pthread_join(writer, NULL));
	}
}
END_TEST

LOOP_TEST(an_edge_or_a_single_shot_is_not_reported_for_ever, 2)
{
	int repeats = 0;

	prepare(_i ? EPOLLONESHOT : EPOLLET);
	ck_assert_int_eq(rwrite(near, "x", 1), 1);
	ck_assert_int_eq(by_epoll(PATIENCE_MS), far);
	while (by_epoll(QUIET_MS))
		ck_assert_int_lt(repeats++, _i ? 0 : 3);
	ck_assert_int_eq(rwrite(near, "x", 1), 1);
	if (_i) {
		ck_assert_int_eq(by_epoll(QUIET_MS), 0);
		add(EPOLL_CTL_MOD, far, EPOLLIN | EPOLLONESHOT);
	}
	ck_assert_int_eq(by_epoll(PATIENCE_MS), far);
}
END_TEST

TEST(members_that_stay_ready_take_turns)
{
	int seen[3] = { 0 };

	prepare(EPOLLOUT);
	add(EPOLL_CTL_ADD, near, EPOLLOUT);
	add(EPOLL_CTL_ADD, pipe_ends[1], EPOLLOUT);
	for (int i = 0; i < 12; i++) {
		int fd = by_epoll(PATIENCE_MS);

		seen[(fd == near) + 2 * (fd == far)]++;
	}
	ck_assert(seen[0] >= 2 && seen[1] >= 2 && seen[2] >= 2);
}
END_TEST

TEST(a_set_returns_the_errors_of_librdmacm_and_closes_when_it_is_empty)
{
	struct epoll_event event = { EPOLLIN };

	prepare(0);
	assert_fails(repoll_create(1), EINVAL);
	ck_assert_int_eq(repoll_ctl(set, EPOLL_CTL_ADD, far, &event), EEXIST);
	ck_assert_int_eq(repoll_ctl(set, EPOLL_CTL_ADD, pipe_ends[0], &event), EEXIST);
	ck_assert_int_eq(repoll_ctl(set, EPOLL_CTL_MOD, near, &event), ENOENT);
	ck_assert_int_eq(repoll_ctl(set, EPOLL_CTL_ADD, 999, &event), EBADF);
	ck_assert_int_eq(repoll_ctl(999, EPOLL_CTL_ADD, near, &event), EBADF);
	ck_assert_int_eq(repoll_ctl(far, EPOLL_CTL_ADD, near, &event), EINVAL);
	assert_fails(repoll_wait(far, &event, 1, 0), EINVAL);
	assert_fails(rlisten(set, 1), EOPNOTSUPP);

	add(EPOLL_CTL_DEL, pipe_ends[0], 0);
	ck_assert_int_eq(rclose(set), EBUSY);
	assert_ok(rclose(far));
	ck_assert_int_eq(rclose(set), 0);
}
END_TEST
