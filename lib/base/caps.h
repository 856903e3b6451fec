/* The most that the device can do. host/adapter.h may lower these. */
#pragma once

enum {
	MAX_OBJECTS = 1 << 20, /* of each kind, in one process */
	MAX_CQE = 1 << 22,
	MAX_SGE = 32,
	MAX_INLINE = 1024,
	MAX_QUEUE_DEPTH = 1 << 16,
	MAX_DEVICE_MEMORY = 128 << 10,
	MAX_FETCHES = 128,     /* READs, atomics and flushes in flight on a QP, each way */
	MAX_MESSAGE = 1 << 30, /* at the smallest MTU, a quarter of all PSNs */
};
