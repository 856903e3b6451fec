/*
 * The parts of ping and doctor that make RDMA calls. They are a module, which the command loads
 * after the library that it has chosen.
 */
#pragma once

#include <netdb.h>
#include <stdbool.h>
#include <stdint.h>

enum { PING_MAX_SIZE = 1 << 20 };

struct ping_options {
	const char *host; /* NULL for a server at every address */
	uint16_t port;
	uint32_t count, size;
	double interval_s, timeout_s;
};

/* Prints one line of the doctor's report. */
typedef void report_fn(bool is_ok, const char *topic, const char *text, ...)
	__attribute__((format(printf, 3, 4)));

struct probe {
	/* These two return an exit status. */
	int (*serve)(const struct ping_options *options);
	int (*ping)(const struct ping_options *options);
	/*
	 * Check the devices, the addresses and the route to @host, which may be NULL. Writes a
	 * local address for the self-test to @own_host, unless there is none.
	 */
	void (*examine)(const char *host, bool is_real, char own_host[NI_MAXHOST],
			report_fn *report);
	/* Ping the self-test's server, report the result, and return whether it passed. */
	bool (*test_connection)(const char *host, uint16_t port, report_fn *report);
};
