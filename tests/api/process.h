/* Other processes for a test, which end with it. */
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

int count_descriptors(void);

/* Pass a number, and so also keep two processes in step. */
void tell(int fd, uint64_t number);
uint64_t hear(int fd);

/* A body: connect to 127.0.0.1, tell the parent where its memory is, and wait to be told to go. */
void connect_and_wait(int parent, uint16_t port);

/* Returns a pipe that our standard error now goes to, and wait for two pieces of text on it. */
int capture_stderr(void);
void expect_log(int log, const char *first, const char *second);

/* Run a shell command, which must succeed. */
void run(const char *command);

/* From now on, the system call fails with @error in this thread, or kills the process. */
void deny(int call, int error);
void kill_for(int call);
