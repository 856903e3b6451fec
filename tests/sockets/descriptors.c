/* The descriptors and the thread that rsockets keep for themselves. */
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "pairs.h"

enum { LOW = 256, ALL = 1024 };

static int count_open(int limit)
{
	int count = 0;

	for (int fd = 0; fd < limit; fd++)
		count += fcntl(fd, F_GETFD) >= 0;
	return count;
}

static void close_pair(void)
{
	assert_ok(rclose(near) || rclose(far) || rclose(listening));
	near = far = listening = 0;
}

/* The device opens what it needs with the first connection, and that is not counted. */
static void warm_up(void)
{
	make_pair();
	close_pair();
}

TEST(only_the_programs_own_sockets_and_sets_have_low_numbers)
{
	int before, set;

	warm_up();
	before = count_open(LOW);
	make_pair();
	set_option(far, SOL_SOCKET, SO_KEEPALIVE, 1);
	set = repoll_create(0);
	ck_assert_int_lt(set, LOW);
	for (int tries = 0; count_open(LOW) != before + 4; tries++, usleep(1000))
		ck_assert_int_lt(tries, PATIENCE_MS);
}
END_TEST

TEST(a_number_that_the_program_has_taken_over_is_left_alone)
{
	int file = memfd_create("own", 0), set = repoll_create(0), doorbell = LOW;
	struct stat status;

	while (doorbell < ALL && fcntl(doorbell, F_GETFD) < 0)
		doorbell++;
	ck_assert_int_eq(dup2(file, doorbell), doorbell);
	make_pair();
	assert_ok(repoll_ctl(set, EPOLL_CTL_ADD, far, &(struct epoll_event){ EPOLLOUT }));
	close_pair();
	assert_ok(rclose(set));
	assert_ok(fstat(doorbell, &status));
	ck_assert_int_eq(status.st_size, 0);
}
END_TEST

static int count_threads(void)
{
	struct stat tasks;

	assert_ok(stat("/proc/self/task", &tasks));
	return (int)tasks.st_nlink - 2;
}

TEST(the_service_ends_with_the_last_socket_and_starts_again)
{
	int threads;

	for (int round = 0; round < 3; round++) {
		make_pair();
		ck_assert_int_eq(rwrite(near, "x", 1) + rread(far, &(char){ 0 }, 1), 2);
		threads = count_threads();
		close_pair();
		for (int tries = 0; count_threads() >= threads; tries++, usleep(1000))
			ck_assert_int_lt(tries, PATIENCE_MS);
	}
}
END_TEST
