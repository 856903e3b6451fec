/* Finding, through /proc, the processes that listen on urcm's abstract Unix socket names. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

struct holder {
	pid_t pid; /* 0 if it is in a PID namespace that we cannot see */
	uid_t user;
	pid_t parent;
	char name[16];	/* the command name, which may hold any bytes */
	char label[64]; /* the same, escaped for a terminal */
	bool is_stopped;
	char host[16]; /* under urcm hosts, where it runs; otherwise empty */
};

struct holder holder_of_pid(pid_t pid, uid_t user);

typedef void holder_visitor(const struct holder *holder, int fd, void *context);

/*
 * Connect to each name that begins with @prefix, pass the connection to @visit, and close it. The
 * first does so in this network namespace. Under urcm hosts, the second does so on every host.
 */
void holders_connect_here(const char *prefix, holder_visitor *visit, void *context);
void holders_connect(const char *prefix, holder_visitor *visit, void *context);
