/* Sandboxes, as seccomp filters. Each lasts for the rest of the calling thread's life. */
#pragma once

#include <stdint.h>

/* The system call fails with @error, or kills the process. */
void deny(int call, int error);
void kill_for(int call);

/* The call fails only if the low half of its argument at @index is @value. */
void deny_with_argument(int call, unsigned index, uint32_t value, int error);
