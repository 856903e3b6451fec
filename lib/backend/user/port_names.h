/*
 * Ports among the processes of a network namespace. A binding that must be exclusive holds a name
 * made from it. Names cannot be listed, so to find one we try each that could exist. All calls hold
 * the control lock.
 */
#pragma once

#include "backend/user/binding.h"
#include "backend/user/devices.h"
#include "carrier/shm/notice.h"
#include "host/addresses.h"
#include "runtime/name.h"

/* What the holder of a name tells each caller. */
struct port_answer {
	uint32_t slot, epoch;
	uint32_t link_format;
};

/* Set in @link_format by a holder whose QPs are on real devices. */
#define PORT_ON_REAL_DEVICE (UINT32_C(1) << 31)

/* What this process answers, and expects of a listener. */
static inline uint32_t port_own_format(void)
{
	return LINK_FORMAT | (devices.are_real ? PORT_ON_REAL_DEVICE : 0);
}

/* Hold the name, then check for conflicts. In that order, of two rivals at most one succeeds. */
int port_name_hold(struct name *name, const struct binding *binding);
void port_name_release(struct name *name);

/* The error that a conflicting name gives @binding, or 0. */
int port_name_probe(const struct binding *binding);

/*
 * Call the holder that takes requests for @destination, and return the socket. Failing that, call
 * any holder on that port, which will refuse; *is_match tells which. -ECONNREFUSED if there is
 * none.
 */
int port_name_call(const struct destination *destination, bool *is_match);
