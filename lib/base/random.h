/* Unguessable numbers, for keys, sequence numbers and the choice of slots and ports. */
#pragma once

#include <stdint.h>

/* Returns -errno, with a warning, if the system gives none. Otherwise the next number is good. */
int random_prepare(void);

/* These give 0 where random_prepare() would fail. */
uint32_t random_u32(void);
uint64_t random_u64(void);
