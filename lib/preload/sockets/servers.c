#include "preload/sockets/servers.h"

#include <stdatomic.h>

#include "base/clock.h"

enum { MEMORY_MS = 1000, KIND_BITS = 2, KIND_MASK = (1 << KIND_BITS) - 1 };

/*
 * By a hash of the address and port. The top half of an entry is that hash, and the bottom half the
 * time in milliseconds and the kind. A clash costs time, or a connection that goes by TCP.
 */
static _Atomic uint64_t entries[256];

static _Atomic uint64_t *entry_of(uint32_t hash)
{
	return &entries[(hash >> 16 ^ hash) % ARRAY_SIZE(entries)];
}

/* FNV-1a. */
static uint32_t hash_of(const union address *server)
{
	union ibv_gid gid = address_gid(&server->any);
	uint32_t hash = 2166136261U;

	for (size_t i = 0; i < sizeof(gid.raw); i++)
		hash = (hash ^ gid.raw[i]) * 16777619U;
	return (hash ^ address_port(&server->any)) * 16777619U;
}

static uint32_t stamp_now(void)
{
	return (uint32_t)(clock_now_ns() / NS_PER_MS << KIND_BITS);
}

void servers_remember(const union address *server, enum server_kind kind)
{
	uint32_t hash = hash_of(server);

	*entry_of(hash) = (uint64_t)hash << 32 | stamp_now() | kind;
}

enum server_kind servers_recall(const union address *server)
{
	uint32_t hash = hash_of(server);
	uint64_t entry = *entry_of(hash);
	enum server_kind kind = entry & KIND_MASK;
	uint32_t age_ms = (stamp_now() - (uint32_t)(entry - kind)) >> KIND_BITS;

	if (entry >> 32 != hash || (kind != SERVER_RDMA && age_ms > MEMORY_MS))
		return SERVER_UNKNOWN;
	return kind;
}
