#include "inspect/drops.h"

#include <inttypes.h>

#include "base/log.h"
#include "runtime/engine.h"

uint64_t drop_counts[DROP_REASON_COUNT];

const char *drop_name(enum drop_reason reason)
{
	static const char *const names[DROP_REASON_COUNT] = {
		[DROP_BAD_ICRC] = "bad_icrc",	   [DROP_MALFORMED] = "malformed",
		[DROP_NO_RECEIVER] = "no_such_qp", [DROP_WRONG_SENDER] = "wrong_sender",
		[DROP_UNEXPECTED] = "unexpected",  [DROP_INJECTED] = "injected",
	};

	return names[reason];
}

COLD void drop_packet(enum drop_reason reason, const struct path *peer)
{
	engine_borrow();
	drop_counts[reason]++;
	log_debug("dropped a packet %s %s: %s (%" PRIu64 " so far)",
		  reason == DROP_INJECTED ? "to or from" : "from",
		  peer->slot == SLOT_OTHER_HOST ? gid_text(&peer->remote).text : "this host",
		  drop_name(reason), drop_counts[reason]);
	engine_give_back();
}
