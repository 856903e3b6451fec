/*
 * Ports among the processes of a network namespace. A binding that must be exclusive holds a name
 * made from it. Names cannot be listed, so to find one we try each that could exist. All calls hold
 * the main lock.
 */
#pragma once

#include "backend/user/binding.h"
#include "fabric/fabric.h"

/* What the holder of a name tells each caller. */
struct port_answer {
	uint32_t slot, epoch;
	uint32_t link_format; /* releases with format 2 end the answer before this */
};

/* Set in @link_format by a holder whose QPs are on real devices. */
#define PORT_ON_REAL_DEVICE (UINT32_C(1) << 31)

/* What this process answers, and expects of a listener. */
static inline uint32_t port_own_format(const struct fabric *fabric)
{
	return LINK_FORMAT | (fabric->default_cm_port == ROCE_PORT ? 0 : PORT_ON_REAL_DEVICE);
}

struct port_name {
	struct name name;
	struct fabric *fabric;
};

/* Hold the name, then check for conflicts. In that order, of two rivals at most one succeeds. */
int port_name_hold(struct fabric *fabric, struct port_name *name, const struct binding *binding);
void port_name_release(struct port_name *name);

/* The error that a conflicting name gives @binding, or 0. */
int port_name_probe(struct fabric *fabric, const struct binding *binding);

/*
 * Call the holder that takes requests for @destination, and return the socket. Failing that, call
 * any holder on that port, which will refuse; *is_match tells which. -ECONNREFUSED if there is
 * none.
 */
int port_name_call(struct fabric *fabric, const struct destination *destination, bool *is_match);
