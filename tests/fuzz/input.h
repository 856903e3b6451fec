/* What every target shares: libFuzzer's entry, and taking its input apart. */
#pragma once

#include <stdlib.h>
#include <string.h>

#include "base/util.h"

struct input {
	const uint8_t *bytes;
	size_t left;
};

/* Each target defines this. */
void fuzz(struct input *input);

/* Past the end of the input there are zeros. */
void take_bytes(struct input *input, void *to, size_t size);
uint32_t take(struct input *input, size_t size);

/* Flip bits of @bytes, which were well formed, so that most inputs get past the first checks. */
void damage(struct input *input, uint8_t *bytes, size_t size);

#define MUST(condition) ((condition) ? (void)0 : abort())
