/* The processes of this network namespace that hold urcm's names, found through /proc. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

struct holder {
	pid_t pid; /* 0 if it is in a PID namespace that we cannot see */
	uid_t user;
	char name[16];	/* any bytes */
	char label[64]; /* the same, escaped for a terminal */
	bool is_stopped;
};

struct holder holder_of_pid(pid_t pid, uid_t user);

/* Call each name that begins with @prefix, and give @visit the connection, which is then closed. */
void holders_call(const char *prefix,
		  void (*visit)(const struct holder *holder, int fd, void *context), void *context);
