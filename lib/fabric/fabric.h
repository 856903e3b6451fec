/*
 * Carries packets between QPs, and MADs between CMs: by a link to a process of this host, or in UDP
 * if the path's slot is SLOT_OTHER_HOST. All calls are made under the engine lock, but for
 * those by which a QP sends and receives, if it fits in a lane.
 */
#pragma once

#include "fabric/carrier.h"
#include "udp/groups.h"
#include "wire/mad.h"
#include "wire/packet.h"
#include "wire/path.h"

/* A link is not bound by the path MTU. */
enum { FABRIC_LINK_SEGMENT = 64 << 10 };

struct fabric_qp_handlers {
	/* In @from, a link's slot is the sender's home slot. On a link, only UD has addresses. */
	void (*receive)(const struct packet *packet, const struct path *from);
	/* The path of a connected QP, or NULL. */
	const struct path *(*find_path)(uint32_t qpn);
	/* The lane that is enough for a QP, or LANE_ANY. The engine may move it first. */
	unsigned (*find_lane)(uint32_t qpn);
};

struct fabric_cm_handlers {
	void (*receive)(const uint8_t mad[MAD_SIZE], const struct path *from);
	/* In place of that, for a MAD off the wire, which may be another process's. */
	void (*sort)(const uint8_t mad[MAD_SIZE], const struct path *from);
	/* A link's other process has died, or another host's port 4791 is closed. */
	void (*peer_gone)(const struct path *path);
};

void fabric_on_packets(const struct fabric_qp_handlers *handlers);
void fabric_on_cm(const struct fabric_cm_handlers *handlers);

/* Start the loop and claim a slot, if this process has not. */
int fabric_start(void);

/* Let other hosts reach us at the local address of @at. -EADDRINUSE if its port is taken. */
int fabric_expose(const struct path *at);

/* group_join(), for packets whose path then has the group as its local address. */
int fabric_join(const union ibv_gid *gid, unsigned ifindex, struct membership **membership);

/* As in struct qp_ops. Nothing else is sent between a reservation and its commit. */
int fabric_reserve(struct fabric_sender *sender, const struct path *to, const struct packet *packet,
		   size_t size, struct room *room);
void fabric_commit(struct fabric_sender *sender);

/* Captures and faults see all packets in one order, so they keep the process in one lane. */
bool fabric_allows_lanes(void);
/* Whether @lane has a link of its own along @path. */
bool fabric_has_lane(const struct path *path, unsigned lane);
/* Whether it has, and nothing that @sender has sent could be overtaken there. Opens it if not. */
bool fabric_may_change_lane(const struct fabric_sender *sender, const struct path *path,
			    unsigned lane);

/* Whether a packet that arrived by @from was sent by the peer at the end of @path. */
bool fabric_is_from(const struct path *path, const struct path *from);

/* A MAD to a process goes only by a link that is already open. */
void fabric_send_mad(const struct path *to, const uint8_t mad[MAD_SIZE]);

/* Pass on a MAD that was given to sort(). False unless @slot is another process of our user. */
bool fabric_forward_mad(uint16_t slot, const uint8_t mad[MAD_SIZE], const struct path *from);
void fabric_forward_mad_to_all(const uint8_t mad[MAD_SIZE], const struct path *from);

/* The process is ending: send whatever is being held back, and stop reading the wire. */
void fabric_leave(void);
