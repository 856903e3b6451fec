/* A test's child processes, which end with the test, and its other threads. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

struct process {
	pid_t pid;
	int fd; /* a socket to it */
};

/* Fork. The child forgets the parent's ends, runs @body with a socket to the parent, and exits. */
struct process spawn(void (*body)(int parent, uint16_t port), uint16_t port);

/* Wait for it, and fail unless it succeeded. */
void join(struct process process);
void kill_now(struct process process);
/* Returns once all of its threads have stopped. */
void stop(struct process process);
bool has_stopped_or_ended(struct process process);

/*
 * Wait until every other thread of this process is asleep or has ended, the library's included. A
 * thread that was about to make a blocking call is then blocked in it.
 */
void await_sleep(void);
/* The same, and also for every thread of @process. */
void await_sleep_with(struct process process);
/* Like await_sleep(), and then allow QUIET_MS for the library's short timers. */
void settle(void);

int count_descriptors(void);

/* Pass a number, and so also keep two processes in step. */
void tell(int fd, uint64_t number);
uint64_t hear(int fd);

/* A body: connect to 127.0.0.1, tell the parent where its memory is, and wait to be told to go. */
void connect_and_wait(int parent, uint16_t port);

/* Send standard error to a pipe, and return the pipe's reading end. */
int capture_stderr(void);
/* The next text in that pipe must contain both strings. */
void expect_log(int log, const char *first, const char *second);

/* Run a shell command, which must succeed. */
void run(const char *command);

/* Make a child without the fork handlers, as _Fork() does, and wait until it has run exit(). */
void exit_in_raw_child(void);
