/* The bridge of a connection. Unless a comment says otherwise, the caller holds the lock. */
#pragma once

#include "preload/sockets/bridge.h"

/* Grows whenever a bridge carries data. */
extern uint64_t connections_activity;

/* Returns a hidden rsocket with the family and options of the TCP socket @fd. Needs no lock. */
int rsocket_like(int fd);

/* Whether @rsocket is still connecting, or has failed to. Needs no lock. */
bool rsocket_lacks_peer(int rsocket);

/* The model for bridge_create() of a bridge to @rsocket, which this makes nonblocking. */
struct bridge connection_model(int rsocket);

/* Set up the program's end, in a hand_over() function. */
void connection_prepare(struct bridge *bridge, int program_end);

/* Fill the send buffer of the program's end, so that it is not writable. Returns the byte count. */
size_t fill_send_buffer(int program_end);

/* Send what the program has written on each connection, even to a peer that is not reading. */
void connections_flush(void);
