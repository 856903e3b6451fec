#include "base/setting.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"

bool setting_number(const char *name, uint32_t max, uint32_t *value)
{
	const char *text = getenv(name);
	unsigned long long number;
	char *rest;

	if (!text || !*text)
		return false;
	number = strtoull(text, &rest, strncasecmp(text, "0x", 2) == 0 ? 16 : 10);
	if (*rest || !isdigit((unsigned char)*text) || number > max) {
		log_line("ignoring %s=%s: expected a number from 0 to %u", name, text, max);
		return false;
	}
	*value = number;
	return true;
}

unsigned setting_word(const char *name, const char *const *words, unsigned fallback)
{
	const char *text = getenv(name);
	char expected[64] = "";

	if (!text || !*text)
		return fallback;
	for (unsigned i = 0; words[i]; i++) {
		size_t length = strlen(expected);

		if (strcmp(text, words[i]) == 0)
			return i;
		snprintf(expected + length, sizeof(expected) - length, "%s%s", i ? ", " : "",
			 words[i]);
	}
	log_line("ignoring %s=%s: expected one of %s", name, text, expected);
	return fallback;
}
