#include "strict/known_bugs.h"

const struct known_bug known_bugs[] = {
	/* These wait for every unreliable message, and never send one again. */
	{ CHAOS_LOST_DATAGRAM, "ibv_u[cd]_pingpong" },
	{ CHAOS_LOST_DATAGRAM, "udaddy" },
	{ CHAOS_LOST_DATAGRAM, "mckey" },
	{ 0 }
};
