#include "strict/known_bugs.h"

const struct known_bug known_bugs[] = {
	/* These wait for every unreliable message, and never send one again. */
	{ CHAOS_LOST_DATAGRAM, "ibv_u[cd]_pingpong" },
	{ CHAOS_LOST_DATAGRAM, "udaddy" },
	{ CHAOS_LOST_DATAGRAM, "mckey" },
	/* Its sender destroys its QPs without waiting for a completion. */
	{ CHAOS_LATE_SEND, "mckey" },
	/* Its server sends the client its port, and only then listens. */
	{ STRICT_CONNECT_ONCE, "qperf" },
	{ CHAOS_SLOW_CALL, "qperf" },
	/* With -R, perftest writes each handshake message into the buffer that it has posted. */
	{ STRICT_POSTED_BUFFER, "ib_*_bw" },
	{ STRICT_POSTED_BUFFER, "ib_*_lat" },
	/* UCX 1.13's receive SGEs are too long, and run into the next element of its pool. */
	{ STRICT_POSTED_BUFFER, "libuct_ib.so*" },
	/* ofi_rxm closes a connection on DISCONNECTED, and then crashes on its last completion. */
	{ CHAOS_LATE_COMPLETION, "libfabric.so*" },
	{ 0 }
};
