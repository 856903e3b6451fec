/* Unguessable numbers, for keys, sequence numbers and the choice of slots and ports. */
#pragma once

#include <stdint.h>

uint32_t random_u32(void);
uint64_t random_u64(void);
