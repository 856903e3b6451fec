/* The memory that goes with a socket of port 4791. All processes that have the socket map it. */
#pragma once

#include "base/util.h"
#include "wire/gid.h"

/* Every message that ends a connection is zero after this many bytes. */
enum { CLOSE_MESSAGE_SIZE = 44 };

/*
 * The CM message that would end one connection, and where it would go. See carrier/udp/orphans.h.
 */
struct close_message {
	union ibv_gid remote;
	uint32_t scope;
	uint8_t mad[CLOSE_MESSAGE_SIZE];
};

struct close_entry {
	_Atomic uint32_t owner; /* a slot, or 0 if the entry is free */
	uint32_t sends_left;	/* 0 until the process that wrote the message has died */
	struct close_message message;
};

/* The other processes may write anything here, so every value is checked before it is used. */
struct port_memory {
	uint64_t created_ns;
	_Atomic uint32_t index;	  /* of the socket in its SO_REUSEPORT group, as last measured */
	_Atomic uint32_t reader;  /* the slot of the process that reads the socket, or 0 */
	_Atomic uint32_t batches; /* counts the reader's reads, to show that it is running */

	/* To shorten searches: no entry is free below the first, or used from the second on. */
	_Atomic uint32_t first_free, end_of_used;
	struct close_entry entries[];
};

struct port_mapping {
	int fd;
	uint32_t entry_count;
	struct port_memory *memory; /* NULL if nothing is mapped */
};

int port_memory_create(struct port_mapping *mapping);

/* Map the memory that another process has created. Takes over @fd, which is adopted. */
int port_memory_map(struct port_mapping *mapping, int fd);

/* Does nothing if nothing is mapped. */
void port_memory_unmap(struct port_mapping *mapping);
