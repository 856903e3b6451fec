/* Asking the kernel for a route. This sends nothing, keeps no state and needs no lock. */
#pragma once

#include <stddef.h>

#include "wire/path.h"

struct route {
	union ibv_gid source;
	unsigned mtu_bytes;
	uint8_t hop_limit;
};

/* The route of @path, whose local address may be unset. Returns an error such as -ENETUNREACH. */
int route_find(const struct path *path, struct route *route);

/*
 * After a send has failed: if a UDP payload of @size bytes is too large for the route of @path,
 * warn with both sizes and return true.
 */
bool route_warn_if_too_large(const struct path *path, size_t size);
