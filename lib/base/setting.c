#include "base/setting.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"

const struct setting settings[SETTING_COUNT] = {
	[SETTING_LOG] = { "URCM_LOG", 3, { "off", "warn", "explain", "debug" } },
	[SETTING_LINK] = { "URCM_LINK", 1, { "auto", "udp" } },
	[SETTING_LOOPBACK_DEVICE] = { "URCM_LOOPBACK_DEVICE", 1, { "on", "off" } },
	[SETTING_SUMMARY] = { "URCM_SUMMARY", 1, { "off", "on" } },
	[SETTING_REQUIRE_TRAFFIC] = { "URCM_REQUIRE_TRAFFIC", 1, { "off", "on" } },
	/* These four fill fields of a REQ. */
	[SETTING_CM_RETRIES] = { "URCM_CM_RETRIES", 0xf },
	[SETTING_LOCAL_CM_TIMEOUT] = { "URCM_LOCAL_CM_TIMEOUT", 0x1f },
	[SETTING_REMOTE_CM_TIMEOUT] = { "URCM_REMOTE_CM_TIMEOUT", 0x1f },
	[SETTING_STARTING_PSN] = { "URCM_STARTING_PSN", 0xffffff },
	[SETTING_CONNECT_DEADLINE_MS] = { "URCM_CONNECT_DEADLINE_MS", INT32_MAX },
	[SETTING_KEEPALIVE_MS] = { "URCM_KEEPALIVE_MS", INT32_MAX },
	[SETTING_FAILOVER] = { "URCM_FAILOVER", 1, { "off", "on" } },
	[SETTING_CM_PORT] = { "URCM_CM_PORT", UINT16_MAX },
};

struct setting_text setting_expects(enum setting_id id)
{
	const struct setting *setting = &settings[id];
	struct setting_text expected;

	snprintf(expected.text, sizeof(expected.text), "a number from 0 to %u", setting->max);
	for (unsigned i = 0, length = 0; setting->words[0] && i <= setting->max; i++)
		length += snprintf(&expected.text[length], sizeof(expected.text) - length, "%s%s",
				   i ? ", " : "one of ", setting->words[i]);
	return expected;
}

bool setting_parse(enum setting_id id, const char *text, uint32_t *value)
{
	const struct setting *setting = &settings[id];
	unsigned long long number = 0;
	char *rest;

	if (setting->words[0]) {
		while (number <= setting->max && strcmp(text, setting->words[number]) != 0)
			number++;
	} else {
		number = strtoull(text, &rest, strncasecmp(text, "0x", 2) == 0 ? 16 : 10);
		if (*rest || !isdigit((unsigned char)*text))
			return false;
	}
	if (number <= setting->max)
		*value = number;
	return number <= setting->max;
}

bool setting_read(enum setting_id id, uint32_t *value)
{
	const char *text = getenv(settings[id].variable);

	if (!text || !*text)
		return false;
	if (setting_parse(id, text, value))
		return true;
	log_line("ignoring %s=%s: expected %s", settings[id].variable, text,
		 setting_expects(id).text);
	return false;
}
