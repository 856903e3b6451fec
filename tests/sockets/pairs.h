/* Stream rsockets for the tests, on loopback. */
#pragma once

#include <rdma/rsocket.h>

#include "api/ends.h"
#include "api/process.h"

extern int listening, near, far;

void set_option(int fd, int level, int name, int value);
uint16_t port_of(int fd);

/* Each makes its socket unless the test has. */
uint16_t start_listening(const char *host, int backlog);
void connect_near(const char *host, uint16_t port);
void make_pair(void);

/* The events that hold within the time. */
int poll_one(int fd, short events, int timeout_ms);

/* A body for spawn(): connect, and wait to be told to go. */
void connect_and_idle(int parent, uint16_t port);
