/*
 * Reading a list of items that commas separate, as people type one: letter case, and spaces around
 * an item or its parts, make no difference. Each call moves *@text past what it has read, and
 * returns false if that is not there.
 */
#pragma once

#include "base/util.h"

bool item_read_word(const char **text, const char *word);

/* The same, but not if the text goes on to a longer name. */
bool item_read_name(const char **text, const char *name);

/* In decimal, or in hexadecimal after 0x. */
bool item_read_number(const char **text, uint64_t least, uint64_t most, uint64_t *value);

/* A number that may have a fraction. */
bool item_read_decimal(const char **text, double *value);

/* Whether nothing but space is left. */
bool item_is_last(const char *text);
