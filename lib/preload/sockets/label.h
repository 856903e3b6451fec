/*
 * Labels. The program's end of a bridge is a Unix socket whose name holds the TCP addresses that it
 * stands for. So the addresses follow the descriptor through dup(), fork() and exec, and need no
 * table.
 */
#pragma once

#include <netinet/in.h>
#include <stdbool.h>

/* An IPv4 or IPv6 address. Unlike a union address, two fit in the name of a Unix socket. */
union ip_address {
	struct sockaddr any;
	struct sockaddr_in6 v6;
};

struct label {
	union ip_address local, remote;
	bool is_listener;

	/* Only in the label of our end, which is written when no more data will come. */
	short error; /* 0 if all of the data has come */
	bool has_failed_to_connect;
	bool looks_like_end; /* the kernel will report the end of the data, and no error */
};

/* Returns 0 or -errno. A socket can be labelled only once. */
int label_write(int fd, const struct label *label);

/* Read the label of @fd, or of its peer. These return false if there is none, and keep errno. */
bool label_read(int fd, struct label *label);
bool label_read_peer(int fd, struct label *label);

static inline bool is_bridged(int fd)
{
	return label_read(fd, &(struct label){ 0 });
}
