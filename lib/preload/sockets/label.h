/*
 * The program's end of a bridge has its socket's addresses as its own name. So they go wherever the
 * descriptor does, and nobody has to keep track of it.
 */
#pragma once

#include <netinet/in.h>
#include <stdbool.h>

struct label {
	struct sockaddr_in6 local, remote; /* or struct sockaddr_in */
	bool is_listener;
};

/* Name @fd after @rsocket. Returns 0 or -errno. */
int label_write(int fd, int rsocket, bool is_listener);

/* False if @fd is no end of a bridge. Leaves errno alone. */
bool label_read(int fd, struct label *label);

/* Give the program one of a label's addresses. Returns 0 or -errno. */
int label_give(const struct sockaddr_in6 *labelled, struct sockaddr *address, socklen_t *size);
