/* RoCEv2 on ordinary UDP sockets: opening them, and receiving. Calls hold the main lock. */
#pragma once

#include <sys/socket.h>

#include "carrier/drops.h"
#include "host/addresses.h"
#include "wire/address.h"
#include "wire/icrc.h"
#include "wire/mad.h"

/* The source port of RoCE is free, so each process sends from a socket of its own. */
struct udp_sender {
	int fd;
	uint16_t port;
	uint8_t hop_limit; /* what a unicast datagram gets if it asks for none */
	bool has_gso;	   /* the kernel can split one datagram into many packets */
	uint16_t to_port;  /* where it sends to, at any address; the owner sets this */
};

/* A datagram may carry a traffic class, a hop limit and a segment size. */
#define UDP_SEND_CONTROL_SIZE (3 * CMSG_SPACE(sizeof(int)))

enum { UDP_BATCH = 16 };

struct udp_receiver;

struct udp_receiver_ops {
	/* A packet without its ICRC. If it was sent to a group, that is its path's local address.
	 */
	void (*receive)(struct udp_receiver *receiver, const uint8_t *packet, size_t size,
			const struct path *from);
	/* Follows the last packet of a batch. */
	void (*end_batch)(struct udp_receiver *receiver);
	/* ICMP has said that port 4791 is closed at the end of @path. */
	void (*refused)(struct udp_receiver *receiver, const struct path *path);
	/* Send a CM message on behalf of a process that has died. */
	void (*send_mad)(struct udp_receiver *receiver, const struct path *to,
			 const uint8_t mad[MAD_SIZE]);
};

/* The buffers that all of a process's sockets are read into. The owner sets the first two. */
struct udp_receiver {
	const struct udp_receiver_ops *ops;
	struct drops *drops;
	unsigned
		probed_index; /* 1 more than the latest index probe's index; the caller clears it */
	unsigned unprepared;  /* how many of the messages the last call may have changed */
	struct mmsghdr messages[UDP_BATCH];
	struct udp_datagram {
		union address address;
		struct iovec piece;
		alignas(struct cmsghdr) char control[128];
		uint8_t bytes[1 << 16]; /* one packet, or many of one size that the kernel has
					   joined */
	} datagrams[UDP_BATCH];
};

/*
 * Both bind to the local address of @at. The second returns the socket of port 4791, which any
 * number of processes may have if the address is that of a group. It is not adopted yet.
 */
int udp_open_sender(struct udp_sender *sender, struct host *host, const struct path *at);
int udp_open_port(const struct path *at);

/*
 * The same for an address of ours. Our user may bind more sockets there afterwards. The port must
 * be free unless @is_another, in which case the new socket joins the SO_REUSEPORT group.
 */
int udp_open_shared_port(const struct path *at, uint16_t number, bool is_another);

/* Send all packets for the SO_REUSEPORT group of @fd to the socket at @index in that group. */
void udp_steer(int fd, unsigned index);

/*
 * The kernel renumbers a group's sockets when one closes, and does not tell a socket its index. So
 * we send a one-byte datagram to each of the @count indexes, and see which of them comes to us.
 */
void udp_send_index_probes(const struct udp_sender *sender, const struct path *at, unsigned count);

/* Join or leave a group on an interface. */
int udp_set_membership(int fd, const union ibv_gid *group, unsigned ifindex, bool is_member);

/* Receive one datagram that has reached @at, or a batch. Returns false if there were none. */
bool udp_receive(struct udp_receiver *receiver, int fd, const struct path *at, bool takes_one);

void udp_read_errors(struct udp_receiver *receiver, const struct udp_sender *sender,
		     const struct path *at);
