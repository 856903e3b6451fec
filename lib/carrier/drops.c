#include "carrier/drops.h"

#include <inttypes.h>

#include "base/log.h"

_Atomic uint64_t drop_counts[DROP_REASON_COUNT];

const char *drop_name(enum drop_reason reason)
{
	static const char *const names[DROP_REASON_COUNT] = {
		[DROP_BAD_ICRC] = "bad_icrc",	   [DROP_MALFORMED] = "malformed",
		[DROP_NO_RECEIVER] = "no_such_qp", [DROP_WRONG_SENDER] = "wrong_sender",
		[DROP_UNEXPECTED] = "unexpected",  [DROP_BAD_PKEY] = "bad_pkey",
		[DROP_INJECTED] = "injected",	   [DROP_PEER_STALLED] = "peer_stalled",
		[DROP_NO_ROOM] = "no_room",
	};

	return names[reason];
}

COLD void drop_packet(enum drop_reason reason, const struct path *path)
{
	uint64_t count = ++drop_counts[reason];

	log_debug("dropped a packet %s %s: %s (%" PRIu64 " so far)",
		  reason >= DROP_INJECTED ? "to or from" : "from",
		  path->peer == PEER_OTHER_HOST ? gid_text(&path->remote).text : "this host",
		  drop_name(reason), count);
}
