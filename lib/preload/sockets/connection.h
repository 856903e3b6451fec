/* The bridge of a connection. Unless a comment says otherwise, the caller holds the lock. */
#pragma once

#include "preload/sockets/bridge.h"

/* Grows whenever a bridge carries data. */
extern uint64_t connections_activity;

/* Returns a hidden rsocket with the family and options of the TCP socket @fd. Needs no lock. */
int rsocket_like(int fd);

/* The model for bridge_create() of a bridge to @rsocket, which this makes nonblocking. */
struct bridge connection_model(int rsocket);

/* Set up the program's end, in a hand_over() function. */
void connection_prepare(struct bridge *bridge, int program_end);

/* Fill the send buffer of the program's end, so that it is not writable. Returns the byte count. */
size_t fill_send_buffer(int program_end);

/* Give data to the rsocket. The caller queues what is left. Returns the byte count, or -errno. */
ssize_t connection_send(struct bridge *bridge, struct iovec *pieces, size_t count);

/* Send what the program has written, even to a peer that is not reading. May destroy the bridge. */
void connection_flush(struct bridge *bridge);

/* End the connection so that both sides get an error, and destroy the bridge. */
void connection_abort(struct bridge *bridge, int error);
