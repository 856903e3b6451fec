/* For the tests that run under --sockets and act from inside librspreload's polling. */
#pragma once

#include <stdbool.h>

enum { TIMEOUT_MS = 50 };

/* The two ends of a TCP connection. A read of @far times out. */
extern int near, far;
void connect_ends(void);

/* Pass a byte from @near to @far, which is read only once it is there. */
void pass_byte(void);

int wait_in_read(void);
int wait_in_poll(void);

/* Have this thread call @action, which may be NULL, the next time that it polls. */
void when_polling(void (*action)(void));

/* Call @wait on the idle connection, and @action while that polls. Returns what @wait does. */
int wait_and_meanwhile(int (*wait)(void), void (*action)(void));

/* Whether that action is running now. */
extern volatile bool is_in_action;
