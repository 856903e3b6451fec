/* Echo servers on the far host, each in a process of its own. */
#pragma once

#include "hosts.h"

/* On each word from the parent, the server echoes once or takes its next connection. */
enum { ECHO, NEXT };

/* Returns once the server listens. */
struct process start_server(uint16_t port);

/* The server gives its attention to the latest connection. */
void connect_to_server(struct end *end, struct process peer, uint16_t port);
struct process connect_to_new_server(struct end *end, uint16_t port);

void ping(struct end *end, struct process peer);
