/* Settings from the environment. A bad value is named on standard error, and ignored. */
#pragma once

#include "base/util.h"

/* Leaves *value alone, and returns false, unless the variable holds a number up to @max. */
bool setting_number(const char *name, uint32_t max, uint32_t *value);

/* The index of the variable's value among @words, which ends with NULL; else @fallback. */
unsigned setting_word(const char *name, const char *const *words, unsigned fallback);
