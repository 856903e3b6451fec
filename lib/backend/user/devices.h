/*
 * The library's devices, which are either software devices or real ones. lib/process/soft.c and
 * real.c each define this table, and a library has one of them. Calls hold the control lock.
 */
#pragma once

#include "carrier/carrier.h"

/* Where a local address is on a device. */
struct device_port {
	int device_index; /* the kernel's, or -1 */
	__be64 guid;
	uint8_t number, gid_index;
	enum ibv_mtu max_mtu; /* of a path */
};

extern const struct devices {
	/* Real QPs send their own packets, so our carriers take only CM messages. */
	bool are_real;

	/* This is called once, before all the others, and with no lock held. */
	void (*init)(void);

	/* Returns -ENODEV if no device serves the address. */
	int (*find_port)(const union ibv_gid *gid, unsigned scope, struct device_port *port);

	/* The host's addresses or NICs have changed. */
	void (*follow_host)(void);

	/* Forget all QPs, without a word to anyone. The caller holds every shard's lock. */
	void (*reset)(bool in_child);

	/* Only software devices have the rest. */
	bool (*receive)(struct shard *shard, const struct packet *packet, const struct path *from);
	void (*peer_gone)(uint16_t slot);
	bool (*have_qps)(void);
	void (*publish_traffic)(void);
	void (*describe_qps)(void);
	const char *(*inject)(const char *text); /* returns NULL, or why it cannot be done */

	/*
	 * These two return false if this process has no such connected QP. If @is_peer_ready, the
	 * peer's QP has both paths too. Whenever the QP migrates, failover_follow_qp() is called.
	 */
	bool (*load_paths)(uint32_t qpn, uint32_t remote_qpn, const struct path *primary,
			   const struct path *alternate, bool is_peer_ready);
	bool (*read_primary_path)(uint32_t qpn, struct path *path);
} devices;
