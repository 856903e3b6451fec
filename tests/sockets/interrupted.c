/*
 * Runs under --sockets. librspreload polls with signals held before a call sleeps, and a signal
 * that arrives then must still end the call. The polling yields the CPU, so the signal is raised
 * there.
 */
#include <arpa/inet.h>
#include <errno.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <sys/select.h>
#include <unistd.h>

#include "base/util.h"
#include "harness.h"

enum { TIMEOUT_MS = 50, ATTEMPTS = 20 };

static _Thread_local bool raises_at_yield;
static int near, far;

EXPORT int sched_yield(void)
{
	if (raises_at_yield)
		raise(SIGUSR1);
	raises_at_yield = false;
	return 0;
}

static void ignore(int signal)
{
}

static void connect_ends(void)
{
	struct sockaddr_in address = { AF_INET, .sin_addr = { htonl(INADDR_LOOPBACK) } };
	struct timeval timeout = { .tv_usec = TIMEOUT_MS * 1000L };
	int listener = socket(AF_INET, SOCK_STREAM, 0);

	near = socket(AF_INET, SOCK_STREAM, 0);
	ck_assert(!bind(listener, (void *)&address, sizeof(address)) && !listen(listener, 1));
	ck_assert(!getsockname(listener, (void *)&address, &(socklen_t){ sizeof(address) }));
	ck_assert(!connect(near, (void *)&address, sizeof(address)));
	far = accept(listener, NULL, NULL);
	ck_assert(!setsockopt(far, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof(timeout)));
}

static int wait_in_read(void)
{
	return (int)read(far, &(char){ 0 }, 1);
}

static int wait_in_poll(void)
{
	return poll(&(struct pollfd){ far, POLLIN }, 1, TIMEOUT_MS);
}

static int wait_in_select(void)
{
	fd_set in = { 0 };

	FD_SET(far, &in);
	return select(far + 1, &in, NULL, NULL, &(struct timeval){ .tv_usec = TIMEOUT_MS * 1000L });
}

static int (*const waits[])(void) = { wait_in_read, wait_in_poll, wait_in_select };

/* Only a connection that was read a moment ago is polled, so a wait may sleep without polling. */
LOOP_TEST(a_signal_ends_a_wait_that_is_still_polling, COUNT(waits))
{
	int result = 0, error = 0;

	sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = ignore }, NULL);
	connect_ends();
	for (int i = 0; i < ATTEMPTS && (!i || raises_at_yield); i++) {
		raises_at_yield = false;
		ck_assert(write(near, "x", 1) == 1 && poll(&(struct pollfd){ far, POLLIN }, 1, -1));
		ck_assert_int_eq(wait_in_read(), 1);
		raises_at_yield = true;
		result = waits[_i]();
		error = errno;
	}
	ck_assert_msg(!raises_at_yield, "no wait polled");
	ck_assert_int_eq(result, -1);
	ck_assert_int_eq(error, EINTR);
}
END_TEST
