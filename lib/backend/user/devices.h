/*
 * What the user-space backend needs of the library's devices, which are either software devices or
 * real ones. lib/process fills this in. Calls hold the main lock.
 */
#pragma once

#include "wire/path.h"

/* Where a local address is on a device. */
struct device_port {
	int device_index; /* the kernel's, or -1 */
	__be64 guid;
	uint8_t number, gid_index;
	enum ibv_mtu max_mtu; /* of a path */
};

/* The two paths of one connection's QP. */
struct qp_paths {
	uint32_t qpn, remote_qpn;
	struct path primary, alternate;
	bool is_peer_ready; /* the peer's QP has both paths too */
};

struct device_ops {
	/* Real QPs send their own packets, so the fabric carries only CM messages. */
	bool are_real;

	/* Returns -ENODEV if no device serves the address. */
	int (*find_port)(const union ibv_gid *gid, unsigned scope, struct device_port *port);

	/*
	 * Only software devices have these two, which return false if this process has no such
	 * connected QP. After loading paths, lib/process calls failover_follow_qps() whenever such
	 * a QP has migrated.
	 */
	bool (*load_paths)(const struct qp_paths *paths);
	bool (*read_primary_path)(uint32_t qpn, struct path *path);
};
