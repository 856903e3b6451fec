/*
 * A channel's descriptor cannot be moved once the channel exists. So while one of ours is created,
 * placeholders occupy the free low numbers, and the kernel hands out one that is out of the
 * program's way.
 */
#pragma once

#include "base/descriptor.h"

struct placeholders {
	int count;
	short fds[DESCRIPTOR_HIGHEST_FLOOR];
};

void placeholders_open(struct placeholders *held);
void placeholders_close(const struct placeholders *held);
