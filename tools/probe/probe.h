/*
 * The parts of ping and doctor that make RDMA calls. They are a module, which the command loads
 * after the library that it has chosen.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { PING_MAX_SIZE = 1 << 20 };

struct ping_terms {
	const char *host; /* NULL for a server at every address */
	uint16_t port;
	uint32_t count, size;
	double interval_s, timeout_s;
};

/* Prints one line of the doctor's. */
typedef void finding(bool is_well, const char *topic, const char *text, ...)
	__attribute__((format(printf, 3, 4)));

struct probe {
	/* These two return an exit status. */
	int (*serve)(const struct ping_terms *terms);
	int (*ping)(const struct ping_terms *terms);
	/* @host may be NULL. */
	void (*examine)(const char *host, bool is_real, finding *say);
};
