/* Carries packets between QPs, and MADs between CMs. All calls are made under the engine lock. */
#pragma once

#include "fabric/engine.h"
#include "wire/mad.h"
#include "wire/packet.h"
#include "wire/path.h"

/* A link is not bound by the path MTU. */
enum { FABRIC_LINK_SEGMENT = 64 << 10 };

/* Whoever sends packets has one. Its task runs when a carrier that was full has room again. */
struct fabric_sender {
	struct task resume;
	uint64_t mark;
};

/* In @from, the slot is the sender's home slot. An RC packet on a link has no addresses. */
typedef void fabric_packet_handler(const struct packet *packet, const struct path *from);

struct fabric_cm_handlers {
	void (*receive)(const uint8_t mad[MAD_SIZE], const struct path *from);
	void (*peer_died)(uint16_t slot);
};

void fabric_on_packets(fabric_packet_handler *handler);
void fabric_on_cm(const struct fabric_cm_handlers *handlers);

/* Start the loop and claim a slot, if this process has not. */
int fabric_start(void);

/* As in struct qp_ops. Nothing else is sent between a reservation and its commit. */
int fabric_reserve(struct fabric_sender *sender, const struct path *to, const struct packet *packet,
		   size_t size, uint8_t **room);
void fabric_commit(struct fabric_sender *sender);
bool fabric_is_in_transit(const struct fabric_sender *sender, const struct path *to);

/* Whether a packet that arrived by @from was sent by the peer at the end of @path. */
bool fabric_is_from(const struct path *path, const struct path *from);

/* A MAD to a process goes only by a link that is already open. */
void fabric_send_mad(const struct path *to, const uint8_t mad[MAD_SIZE]);
