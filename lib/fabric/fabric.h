/*
 * The fabric carries packets between QPs, and MADs between CMs. It chooses the carrier: UDP if the
 * path's peer is PEER_OTHER_HOST, and otherwise the link to that slot. Calls hold the main lock
 * unless they say otherwise.
 */
#pragma once

#include "carrier/tap/capture.h"
#include "carrier/tap/faults.h"
#include "carrier/udp/groups.h"
#include "carrier/udp/port.h"
#include "carrier/udp/send.h"
#include "process/status.h"
#include "runtime/runtime.h"
#include "wire/mad.h"
#include "wire/packet.h"

/* A link is not bound by the path MTU. */
enum { FABRIC_LINK_SEGMENT = 64 << 10 };

struct fabric;

/* One shard's part of the fabric, which its lock guards. */
struct fabric_shard {
	struct shard *shard;
	struct fabric *fabric;
	unsigned wire_polls_left; /* before its pollers decide that the wire is no longer in use */
	struct peers peers;
	struct udp_queue udp;
	struct list delay_lines;
};

/* All calls from the fabric to the layers above it. lib/process fills this in. */
struct fabric_ops {
	/*
	 * These two hold only that shard's lock. From a link, the path's peer is the sender's home
	 * slot, and only a datagram's path has addresses.
	 */
	void (*receive_packet)(struct fabric_shard *shard, const struct packet *packet,
			       const struct path *from);
	const struct path *(*find_qp_path)(struct fabric_shard *shard, uint32_t qpn);

	void (*receive_multicast)(const struct packet *packet, const struct path *from);
	void (*receive_mad)(const uint8_t mad[MAD_SIZE], const struct path *from);
	/* In place of receive_mad() for a MAD from the wire, which may be another process's. */
	void (*dispatch_mad)(const uint8_t mad[MAD_SIZE], const struct path *from);
	/* A process of this host has died, or another host's port 4791 is closed. */
	void (*peer_gone)(const struct path *path);

	/* The host's addresses have been read again. */
	void (*addresses_read)(bool have_changed);
	void (*describe)(struct status *status);

	/* Whether there are no QPs, and no ids that are bound. */
	bool (*is_idle)(void);
	/* Stop the fabric and all that depends on it, so that it can start afresh. */
	void (*reset)(void);
};

struct fabric {
	struct runtime *runtime;
	const struct fabric_ops *ops;
	bool is_started;
	uint64_t network_namespace; /* in which it started; 0 if that is unknown */

	struct host host;
	struct udp_ports ports;
	/* CM messages use @ports, or else @own_cm_ports if URCM_CM_PORT or the default is not 4791.
	 */
	struct udp_ports *cm_ports, own_cm_ports;
	uint16_t default_cm_port;
	struct groups groups;
	struct fabric_shard *slot_owners[SLOT_COUNT]; /* NULL for a slot that is not ours */
	struct fabric_shard *wire_target; /* is locked while a batch from the wire goes to it */
	uint32_t mad_psn;

	/* Captures and faults see all packets in one order, so new objects take the main shard. */
	struct drops drops;
	struct status status;
	struct faults faults;
	bool has_downed_port; /* urcm inject has taken one down, which may be up again */
	struct capture capture;

	struct fabric_shard shards[SHARD_COUNT];
	struct udp_receiver receiver;
};

static inline struct fabric_shard *fabric_main(struct fabric *fabric)
{
	return &fabric->shards[0];
}

/* For a fabric that is zero. This opens nothing. */
void fabric_init(struct fabric *fabric, struct runtime *runtime, const struct fabric_ops *ops);

/* Start the loop and claim the main shard's slot, if that has not been done. */
int fabric_start(struct fabric *fabric);

/*
 * The same, at the start of a call that opens a device or a channel. It first resets the fabric if
 * the program has closed our descriptors, or has moved to another network namespace while idle.
 */
int fabric_enter(struct fabric *fabric);

/* For an object within a device or a channel. It skips the checks unless the process is idle. */
int fabric_enter_again(struct fabric *fabric);

/* Returns -EXDEV, with a warning, if this thread is not in the fabric's network namespace. */
int fabric_check_namespace(const struct fabric *fabric);

/*
 * The two halves of stopping, under every shard's lock. The first cuts us off from all peers
 * without a word. The second stops the timers and the loop.
 */
void fabric_disconnect(struct fabric *fabric);
void fabric_stop(struct fabric *fabric, bool in_child);

/* The process is ending: send whatever is being held back, and stop reading the wire. */
void fabric_leave(struct fabric *fabric);

/* As runtime_choose_shard(). */
struct fabric_shard *fabric_choose_shard(struct fabric *fabric, unsigned index);

/* Give a shard its first slot, or another. The caller holds that shard's lock too. */
int fabric_claim_slot(struct fabric_shard *shard);

/* Let other hosts reach us at the local address of @at. Returns what udp_ports_open() does. */
int fabric_expose(struct fabric *fabric, const struct path *at);

/* The same for CM messages. */
int fabric_expose_cm(struct fabric *fabric, const struct path *at);

/* Whether to lose a MAD to or from the local address of @path, because of a fault. */
bool fabric_loses_mad(struct fabric *fabric, const struct path *path, const uint8_t mad[MAD_SIZE]);

/* As group_join(). */
int fabric_join(struct fabric *fabric, const union ibv_gid *gid, unsigned ifindex,
		struct membership **membership);
