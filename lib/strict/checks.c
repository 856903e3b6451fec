#include "strict/checks.h"

#include <string.h>

unsigned strict_checks;

const char *strict_check_name(enum strict_check check)
{
	static const char *const names[STRICT_CHECK_COUNT] = {
		[STRICT_QUEUE_SIZE] = "queue-size",
		[STRICT_MEMLOCK] = "memlock",
		[STRICT_LIMITS] = "limits",
		[STRICT_CONNECT_ONCE] = "connect-once",
		[STRICT_SETUID] = "setuid",
		[STRICT_BUFFER_REUSE] = "buffer-reuse",
		[STRICT_STALE_MEMORY] = "stale-memory",
		[STRICT_CQ_OVERFLOW] = "cq-overflow",
		[STRICT_USE_AFTER_DESTROY] = "use-after-destroy",
		[STRICT_LEAK] = "leak",
		[STRICT_UNACKED_EVENT] = "unacked-event",
	};

	return names[check];
}

static bool item_is(const char *item, const char *word)
{
	return strcspn(item, ",") == strlen(word) && strncmp(item, word, strlen(word)) == 0;
}

static bool read_item(const char *item, unsigned *checks)
{
	if (strncmp(item, "no-", 3) != 0)
		return item_is(item, "on") || item_is(item, "1");
	for (enum strict_check check = 0; check < STRICT_CHECK_COUNT; check++) {
		if (item_is(item + 3, strict_check_name(check))) {
			*checks &= ~(1U << check);
			return true;
		}
	}
	return false;
}

const char *strict_parse(const char *text, unsigned *checks)
{
	*checks = 0;
	if (!*text || strcmp(text, "off") == 0 || strcmp(text, "0") == 0)
		return NULL;
	*checks = (1U << STRICT_CHECK_COUNT) - 1;
	for (const char *item = text;; item++) {
		if (!read_item(item, checks))
			return item;
		item = strchr(item, ',');
		if (!item)
			return NULL;
	}
}
