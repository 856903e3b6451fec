#include "base/setting.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/items.h"
#include "base/log.h"
#include "base/random.h"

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
	[SETTING_CHAOS] = { "URCM_CHAOS", UINT32_MAX },
	[SETTING_TIME_SCALE] = { "URCM_TIME_SCALE", 1000 * 1000 },
	[SETTING_HALT_ON_ERROR] = { "URCM_HALT_ON_ERROR", 1, { "off", "on" } },
};

struct setting_text setting_expects(enum setting_id id)
{
	const struct setting *setting = &settings[id];
	struct setting_text expected;

	if (id == SETTING_TIME_SCALE)
		return (struct setting_text){ "a number from 0.001 to 1000" };
	snprintf(expected.text, sizeof(expected.text), "%sa number from 0 to %u",
		 id == SETTING_CHAOS ? "on, off or " : "", setting->max);
	for (unsigned i = 0, length = 0; setting->words[0] && i <= setting->max; i++)
		length += snprintf(&expected.text[length], sizeof(expected.text) - length, "%s%s",
				   i ? ", " : "one of ", setting->words[i]);
	return expected;
}

static bool is_word(const char *text, const char *word)
{
	return item_read_word(&text, word) && item_is_last(text);
}

/* Whether @text is @word, or means the same. */
static bool setting_says(const char *text, const char *word)
{
	static const char *const synonyms[][2] = { { "on", "1" },    { "on", "yes" },
						   { "on", "true" }, { "off", "0" },
						   { "off", "no" },  { "off", "false" } };

	for (size_t i = 0; i < ARRAY_SIZE(synonyms); i++)
		if (strcmp(word, synonyms[i][0]) == 0 && is_word(text, synonyms[i][1]))
			return true;
	return is_word(text, word);
}

static bool parse_word(const struct setting *setting, const char *text, uint32_t *value)
{
	for (uint32_t i = 0; i <= setting->max; i++) {
		if (setting_says(text, setting->words[i])) {
			*value = i;
			return true;
		}
	}
	return false;
}

static bool parse_number(const struct setting *setting, const char *text, uint32_t *value)
{
	uint64_t number;

	if (!item_read_number(&text, 0, setting->max, &number) || !item_is_last(text))
		return false;
	*value = number;
	return true;
}

static bool parse_thousandths(const struct setting *setting, const char *text, uint32_t *value)
{
	double number;

	/* In binary, 0.001 may come out as slightly less. */
	if (!item_read_decimal(&text, &number) || !item_is_last(text) || number < 0.000999999 ||
	    number * 1000 > setting->max)
		return false;
	*value = (uint32_t)(number * 2000 + 1) / 2;
	return true;
}

bool setting_parse(enum setting_id id, const char *text, uint32_t *value)
{
	const struct setting *setting = &settings[id];

	if (setting->words[0])
		return parse_word(setting, text, value);
	if (id == SETTING_TIME_SCALE)
		return parse_thousandths(setting, text, value);
	return parse_number(setting, text, value) ||
	       (id == SETTING_CHAOS && (setting_says(text, "on") || setting_says(text, "off")));
}

enum seed_choice setting_choose_seed(const char *text, uint32_t *seed)
{
	if (parse_number(&settings[SETTING_CHAOS], text, seed))
		return SEED_GIVEN;
	if (!setting_says(text, "on"))
		return SEED_NONE;
	*seed = random_u32();
	return SEED_DRAWN;
}

static bool read_seed(const char *text, uint32_t *seed)
{
	enum seed_choice choice = setting_choose_seed(text, seed);

	if (choice == SEED_DRAWN)
		log_line("chaos seed %u", *seed);
	return choice != SEED_NONE;
}

bool setting_read(enum setting_id id, uint32_t *value)
{
	const char *text = getenv(settings[id].variable);

	if (!text || item_is_last(text))
		return false;
	if (setting_parse(id, text, value))
		return id != SETTING_CHAOS || read_seed(text, value);
	log_line("ignoring %s=%s: expected %s", settings[id].variable, text,
		 setting_expects(id).text);
	return false;
}
