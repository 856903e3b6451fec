/* Bytes written as hexadecimal text, where spaces do not count and "@N" skips to offset N. */
#pragma once

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

/* Returns the offset after the last byte. */
static inline size_t unhex(const char *text, uint8_t *out)
{
	size_t at = 0;
	char *rest;

	while (*(text += strspn(text, " "))) {
		if (*text == '@') {
			at = strtoul(text + 1, &rest, 10);
			text = rest;
		} else {
			out[at++] = strtoul((char[]){ text[0], text[1], 0 }, NULL, 16);
			text += 2;
		}
	}
	return at;
}
