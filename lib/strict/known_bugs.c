#include "strict/known_bugs.h"

const struct known_bug known_bugs[] = {
	/* These wait for every unreliable message, and never send one again. */
	{ CHAOS_LOST_DATAGRAM, "ibv_u[cd]_pingpong" },
	{ CHAOS_LOST_DATAGRAM, "udaddy" },
	{ CHAOS_LOST_DATAGRAM, "mckey" },
	/* Its sender destroys its QPs without waiting for a completion. */
	{ CHAOS_LATE_SEND, "mckey" },
	/* Their servers tell the client to connect, and only then listen. */
	{ STRICT_CONNECT_ONCE, "qperf" },
	{ STRICT_CONNECT_ONCE, "ib_*_bw" },
	{ STRICT_CONNECT_ONCE, "ib_*_lat" },
	/* With -R, perftest writes each handshake message into the buffer that it has posted. */
	{ STRICT_POSTED_BUFFER, "ib_*_bw" },
	{ STRICT_POSTED_BUFFER, "ib_*_lat" },
	/* UCX 1.13's receive SGEs are too long, and run into the next element of its pool. */
	{ STRICT_POSTED_BUFFER, "libuct_ib.so*" },
	/*
	 * If DISCONNECTED overtakes a last message, ofi_rxm reposts its buffer to a freed endpoint.
	 */
	{ CHAOS_LATE_COMPLETION, "libfabric.so*" },
	{ CHAOS_SLOW_CALL, "libfabric.so*" },
	{ 0 }
};
