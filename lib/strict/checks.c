#include "strict/checks.h"

#include "base/items.h"

unsigned strict_checks;

const char *strict_check_name(enum strict_check check)
{
	static const char *const names[STRICT_NAME_COUNT] = {
		[STRICT_QUEUE_SIZE] = "queue-size",
		[STRICT_MEMLOCK] = "memlock",
		[STRICT_LIMITS] = "limits",
		[STRICT_CONNECT_ONCE] = "connect-once",
		[STRICT_SETUID] = "setuid",
		[STRICT_PATH_MTU] = "path-mtu",
		[STRICT_READ_DEPTH] = "read-depth",
		[STRICT_RETRIES] = "retries",
		[STRICT_NEIGHBOUR] = "neighbour",
		[STRICT_EMPTY_REGION] = "empty-region",
		[STRICT_SCRAMBLE] = "scramble",
		[STRICT_BUFFER_REUSE] = "buffer-reuse",
		[STRICT_POSTED_BUFFER] = "posted-buffer",
		[STRICT_STALE_MEMORY] = "stale-memory",
		[STRICT_FORKED_REGION] = "forked-region",
		[STRICT_CQ_OVERFLOW] = "cq-overflow",
		[STRICT_USE_AFTER_DESTROY] = "use-after-destroy",
		[STRICT_LEAK] = "leak",
		[STRICT_UNACKED_EVENT] = "unacked-event",
		[STRICT_SMALL_CQ] = "small-cq",
		[CHAOS_SLOW_CALL] = "slow-call",
		[CHAOS_LATE_SEND] = "late-send",
		[CHAOS_LATE_COMPLETION] = "late-completion",
		[CHAOS_LATE_EVENT] = "late-event",
		[CHAOS_LATE_WRITE] = "late-write",
		[CHAOS_LATE_READ] = "late-read",
		[CHAOS_LOST_PACKET] = "lost-packet",
		[CHAOS_LOST_DATAGRAM] = "lost-datagram",
	};

	return names[check];
}

static bool read_item(const char **text, unsigned *checks)
{
	if (!item_read_word(text, "no-"))
		return item_read_name(text, "on") || item_read_name(text, "1") ||
		       item_read_name(text, "yes") || item_read_name(text, "true");
	for (enum strict_check check = 0; check < STRICT_CHECK_COUNT; check++) {
		if (item_read_name(text, strict_check_name(check))) {
			*checks &= ~(1U << check);
			return true;
		}
	}
	return false;
}

const char *strict_parse(const char *text, unsigned *checks)
{
	const char *rest = text;

	*checks = 0;
	if (!item_read_name(&rest, "off") && !item_read_name(&rest, "no") &&
	    !item_read_name(&rest, "false"))
		item_read_name(&rest, "0");
	if (item_is_last(rest))
		return NULL;
	*checks = STRICT_CHECKS;
	while (!item_is_last(text)) {
		const char *item = text;

		if (!read_item(&text, checks) ||
		    !(item_is_last(text) || item_read_word(&text, ",")))
			return item;
	}
	return NULL;
}
