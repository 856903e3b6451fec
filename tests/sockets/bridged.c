#include "sockets/bridged.h"

#include <arpa/inet.h>
#include <check.h>
#include <poll.h>
#include <sched.h>
#include <unistd.h>

#include "base/util.h"

enum { ATTEMPTS = 100 };

int near, far;
volatile bool is_in_action;

static _Thread_local void (*next_action)(void);

/* librspreload yields the CPU while it polls. */
EXPORT int sched_yield(void)
{
	void (*action)(void) = next_action;

	next_action = NULL;
	if (action) {
		is_in_action = true;
		action();
		is_in_action = false;
	}
	return 0;
}

void when_polling(void (*action)(void))
{
	next_action = action;
}

void connect_ends(void)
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
	close(listener);
}

void pass_byte(void)
{
	ck_assert(write(near, "x", 1) == 1 && poll(&(struct pollfd){ far, POLLIN }, 1, -1) == 1);
	ck_assert_int_eq(wait_in_read(), 1);
}

int wait_in_read(void)
{
	return (int)read(far, &(char){ 0 }, 1);
}

int wait_in_poll(void)
{
	return poll(&(struct pollfd){ far, POLLIN }, 1, TIMEOUT_MS);
}

/* Only a connection that was read a moment ago is polled, so a wait may sleep without polling. */
int wait_and_meanwhile(int (*wait)(void), void (*action)(void))
{
	for (int i = 0; i < ATTEMPTS; i++) {
		int result;

		pass_byte();
		next_action = action;
		result = wait();
		if (!next_action)
			return result;
		next_action = NULL;
	}
	ck_abort_msg("no wait polled");
	return 0;
}
