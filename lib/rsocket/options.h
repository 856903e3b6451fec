/* A socket's options. An accepted socket starts with its listener's. */
#pragma once

#include <infiniband/sa.h>
#include <stdbool.h>
#include <sys/socket.h>
#include <sys/time.h>

struct options {
	bool is_nonblocking;

	/* These take effect when the socket is bound, or when its QP is created. */
	int reuses_address;
	int is_v6_only; /* -1 for the system's default */
	int send_buffer, receive_buffer;
	int send_queue, receive_queue, inline_size, map_slots;
	bool has_route;
	struct ibv_path_data route;

	int send_reserve, answer_ms;
	int keeps_alive, keepalive_idle_s, keepalive_interval_s, keepalive_count;
	struct linger linger;
	struct timeval send_timeout, receive_timeout;

	/* These have no effect: we never delay data, and have no urgent data. */
	int has_no_delay, has_oob_inline;
};

extern const struct options default_options;
