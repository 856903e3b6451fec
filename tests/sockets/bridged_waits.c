/* librspreload answers some calls without the kernel's, and they must still end as those would. */
#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/select.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "harness.h"
#include "sockets/bridged.h"

static int wait_in_select(void)
{
	fd_set in = { 0 };

	FD_SET(far, &in);
	return select(far + 1, &in, NULL, NULL, &(struct timeval){ .tv_usec = TIMEOUT_MS * 1000L });
}

static int set_with_far(void)
{
	static int set;

	if (!set) {
		set = epoll_create1(0);
		epoll_ctl(set, EPOLL_CTL_ADD, far, &(struct epoll_event){ EPOLLIN });
	}
	return set;
}

static int wait_in_epoll(void)
{
	return epoll_wait(set_with_far(), &(struct epoll_event){ 0 }, 1, TIMEOUT_MS);
}

static int (*const waits[])(void) = { wait_in_read, wait_in_poll, wait_in_select, wait_in_epoll };

static void ignore(int signal)
{
}

static sigset_t only_usr1(void)
{
	sigset_t set;

	sigemptyset(&set);
	sigaddset(&set, SIGUSR1);
	return set;
}

static void raise_signal(void)
{
	raise(SIGUSR1);
}

static int write_byte(void)
{
	return (int)write(near, "x", 1);
}

static void send_byte(void)
{
	ck_assert_int_eq(write_byte(), 1);
}

LOOP_TEST(a_signal_ends_a_wait_that_is_still_polling, COUNT(waits))
{
	int result, error;

	sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = ignore }, NULL);
	connect_ends();
	result = wait_and_meanwhile(waits[_i], raise_signal);
	error = errno;
	ck_assert_int_eq(result, -1);
	ck_assert_int_eq(error, EINTR);
}
END_TEST

/* If the wait polled, the action would answer it, and the signal would stay pending. */
TEST(a_signal_that_only_the_wait_allows_is_not_held_up_by_polling)
{
	sigset_t none, blocked = only_usr1();

	sigemptyset(&none);
	sigprocmask(SIG_BLOCK, &blocked, NULL);
	signal(SIGUSR1, ignore);
	connect_ends();
	for (int i = 0; i < 10; i++) {
		pass_byte();
		when_polling(send_byte);
		raise_signal();
		ck_assert_int_eq(ppoll(&(struct pollfd){ far, POLLIN }, 1, NULL, &none), -1);
		when_polling(NULL);
	}
}
END_TEST

static const struct timespec timeout = { .tv_nsec = TIMEOUT_MS * 1000000L };

static int wait_in_ppoll(void)
{
	return ppoll(&(struct pollfd){ far, POLLIN }, 1, &timeout, (sigset_t[]){ only_usr1() });
}

static int wait_in_pselect(void)
{
	fd_set in = { 0 };

	FD_SET(far, &in);
	return pselect(far + 1, &in, NULL, NULL, &timeout, (sigset_t[]){ only_usr1() });
}

static int wait_in_epoll_pwait(void)
{
	return epoll_pwait(set_with_far(), &(struct epoll_event){ 0 }, 1, TIMEOUT_MS,
			   (sigset_t[]){ only_usr1() });
}

static int (*const masked_waits[])(void) = { wait_in_ppoll, wait_in_pselect, wait_in_epoll_pwait };

LOOP_TEST(a_signal_that_the_waits_mask_blocks_does_not_end_it, COUNT(masked_waits))
{
	signal(SIGUSR1, ignore);
	connect_ends();
	ck_assert_int_eq(wait_and_meanwhile(masked_waits[_i], raise_signal), 0);
}
END_TEST

/* The first connection keeps librspreload running, so that nothing starts afresh. */
TEST(a_connection_is_polled_although_another_has_just_had_its_number)
{
	connect_ends();
	connect_ends();
	for (int i = 0; i < 500; i++)
		pass_byte();
	close(far);
	close(near);
	connect_ends();
	signal(SIGUSR1, ignore);
	ck_assert_int_eq(wait_and_meanwhile(wait_in_poll, raise_signal), -1);
}
END_TEST

/* The wait comes too soon after the close for the service thread to have noticed that. */
LOOP_TEST(a_busy_socket_that_is_closed_unseen_is_not_reported, 5)
{
	struct epoll_event events[4] = { { EPOLLIN } };
	int set = epoll_create1(0);

	connect_ends();
	epoll_ctl(set, EPOLL_CTL_ADD, far, events);
	for (int i = 0; i < 100; i++) {
		send_byte();
		ck_assert(epoll_wait(set, events, COUNT(events), -1) == 1 && wait_in_read() == 1);
	}
	send_byte();
	syscall(SYS_close, far);
	ck_assert_int_eq(epoll_wait(set, events, COUNT(events), 0), 0);
}
END_TEST

static int (*const calls[])(void) = { wait_in_read, wait_in_poll, wait_in_epoll, write_byte };

/* Cancelling leaves AddressSanitizer's marks on the stack, so the thread must not go on to end. */
static void pass_at_once(void *unused)
{
	syscall(SYS_exit_group, 0);
}

static void *call_when_cancelled(void *call)
{
	pass_byte();
	write_byte();
	wait_in_poll();
	pthread_cleanup_push(pass_at_once, NULL);
	pthread_cancel(pthread_self());
	(*(int (**)(void))call)();
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, NULL);
	pthread_cleanup_pop(false);
	return NULL;
}

LOOP_TEST(a_call_that_need_not_wait_is_still_a_cancellation_point, COUNT(calls))
{
	pthread_t thread;

	connect_ends();
	pthread_create(&thread, NULL, call_when_cancelled, (void *)&calls[_i]);
	pthread_join(thread, NULL);
	ck_abort_msg("the thread was not cancelled");
}
END_TEST
