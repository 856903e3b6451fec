/*
 * What replica-server and replica-client share. Several servers each hold a copy of one value, and
 * the service works while a majority of them can be reached. A client, of which one runs at a time:
 *
 *   1. READs the copies of a majority, and takes the newest.
 *   2. WRITEs that, or a value with the next version, to a majority.
 *
 * Any two majorities share a server, so step 1 sees whatever an earlier step 2 has finished.
 * A copy is only in memory, so a server that has crashed must not be started again.
 */
#pragma once

#include "example.h"

#define REPLICA_PORT "7472"

/* The numbers in both of these are in network byte order. */
struct copy {
	uint64_t version;
	char value[56];
};

/* Where a server's copy is. This is the private data with which it accepts. */
struct copy_place {
	uint64_t address;
	uint32_t key;
};
