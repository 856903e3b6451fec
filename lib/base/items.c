#include "base/items.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

static const char *after_space(const char *text)
{
	return text + strspn(text, " \t\r\n");
}

bool item_read_word(const char **text, const char *word)
{
	const char *start = after_space(*text);

	if (strncasecmp(start, word, strlen(word)) != 0)
		return false;
	*text = start + strlen(word);
	return true;
}

bool item_read_name(const char **text, const char *name)
{
	const char *rest = *text;

	if (!item_read_word(&rest, name) || isalnum((unsigned char)*rest) || *rest == '_' ||
	    *rest == '-')
		return false;
	*text = rest;
	return true;
}

bool item_read_number(const char **text, uint64_t least, uint64_t most, uint64_t *value)
{
	const char *start = after_space(*text);

	if (!isdigit((unsigned char)*start))
		return false;
	errno = 0;
	*value = strtoull(start, (char **)text, strncasecmp(start, "0x", 2) == 0 ? 16 : 10);
	return !errno && *value >= least && *value <= most;
}

/* strtod() is not used, because it expects the decimal mark of the program's locale. */
bool item_read_decimal(const char **text, double *value)
{
	uint64_t whole;
	double place = 1;

	if (!item_read_number(text, 0, UINT64_MAX, &whole))
		return false;
	*value = (double)whole;
	if (**text == '.')
		while (isdigit((unsigned char)*++*text))
			*value += (**text - '0') * (place /= 10);
	return true;
}

bool item_is_last(const char *text)
{
	return !*after_space(text);
}
