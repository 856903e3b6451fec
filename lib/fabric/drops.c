#include "fabric/drops.h"

#include <inttypes.h>

#include "base/log.h"

void drop_packet(enum drop_reason reason, const struct path *from)
{
	static const char *const names[DROP_REASON_COUNT] = {
		[DROP_BAD_ICRC] = "bad ICRC",	   [DROP_MALFORMED] = "malformed",
		[DROP_NO_RECEIVER] = "no such QP", [DROP_WRONG_SENDER] = "not from the QP's peer",
		[DROP_UNEXPECTED] = "unexpected",
	};
	static uint64_t counts[DROP_REASON_COUNT];

	counts[reason]++;
	log_debug("dropped a packet from %s: %s (%" PRIu64 " so far)",
		  from->slot == SLOT_OTHER_HOST ? gid_text(&from->remote).text : "this host",
		  names[reason], counts[reason]);
}
