/*
 * UDP port 4791 at each local address that other hosts may send to. Calls hold the main lock.
 *
 * One user's processes share the socket of an address: see carrier/udp/sharing.h. One of them, the
 * reader, reads it and forwards the others' packets to them. The others stand by, and one becomes
 * the reader if the reader dies or leaves packets unread. Meanwhile the packets wait in the socket.
 */
#pragma once

#include "carrier/shm/peers.h"
#include "carrier/udp/orphans.h"
#include "carrier/udp/socket.h"

struct udp_ports {
	struct list all;     /* changes only under every shard's lock */
	struct peers *peers; /* the main shard's */
	struct udp_receiver *receiver;
	struct host *host;
	uint16_t number; /* 4791, unless the owner changes it while none is open */
	bool is_leaving;

	/* While a thread of the program polls the sockets, the loop does not watch them. */
	bool is_polled, was_polled, needs_loop;
	struct timer tick, hold_off;
};

void udp_ports_init(struct udp_ports *ports, struct peers *peers, struct udp_receiver *receiver,
		    struct host *host);

/* The caller holds every shard's lock. */
void udp_ports_close(struct udp_ports *ports);

/*
 * Be reachable at the local address of @at from now on. Returns -EADDRINUSE if another user or the
 * kernel has the port, and -ERESTART if it is too early to be sure of that. If @at leads to a
 * multicast group, nothing is expected back, and the port is left alone.
 */
int udp_ports_open(struct udp_ports *ports, const struct path *at);

/* The socket that sends from the local address of @at, or NULL. Any shard's lock is enough. */
struct udp_sender *udp_ports_find_sender(const struct udp_ports *ports, const struct path *at);

/* As orphans_record(), for a connection with the path @to. */
void udp_ports_record_close(struct udp_ports *ports, struct close_record **record,
			    const struct path *to, const uint8_t mad[MAD_SIZE]);

/* The process in @slot has died: take over the ports that it read, and close its connections. */
void udp_ports_survive(struct udp_ports *ports, uint16_t slot);

/* This process is ending: read no more, and leave what is in the ports to those that share them. */
void udp_ports_leave(struct udp_ports *ports);

/* Receive a batch from each port that we read, without waiting. */
void udp_ports_receive(struct udp_ports *ports);

/* The same for a thread that polls. Returns false, and does nothing, if the loop is needed. */
bool udp_ports_poll(struct udp_ports *ports);

/* Something has come, or will come, that no poller can be trusted with. */
void udp_ports_need_loop(struct udp_ports *ports);
