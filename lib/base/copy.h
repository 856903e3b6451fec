/* Copying into or out of memory that another core has just used. */
#pragma once

#include "base/util.h"

/* Returns the end of what it wrote, as mempcpy() does. */
void *copy_between_cores(void *to, const void *from, size_t size);
