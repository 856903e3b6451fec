/* RoCEv2 on ordinary UDP sockets. All calls are made under the engine lock. */
#pragma once

#include "wire/icrc.h"
#include "wire/path.h"

/* The source port of RoCE is free, so each process sends from a socket of its own. */
struct udp_sender {
	int fd;
	uint16_t port;
	uint8_t hop_limit; /* 0 for the system's */
	bool cannot_batch; /* the kernel has refused to split a datagram for it */
};

typedef void udp_handler(const uint8_t *packet, size_t size, const struct path *from);

/*
 * Both bind to the local address of @at. The second returns the socket of port 4791, which any
 * number of processes may have if the address is that of a group.
 */
int udp_open_sender(struct udp_sender *sender, const struct path *at);
int udp_open_port(const struct path *at);

/* To that of @to. It seldom changes, and costs less on the socket than with each datagram. */
void udp_set_hop_limit(struct udp_sender *sender, const struct path *to);

/* Join or leave a group on an interface. */
int udp_set_membership(int fd, const union ibv_gid *group, unsigned ifindex, bool is_member);

/*
 * Pass the packets of one datagram that has reached @at, or of a batch, to @receive without their
 * ICRC. Returns false if there were none.
 */
bool udp_receive(int fd, const struct path *at, bool takes_one, udp_handler *receive);

/* Pass each path on which ICMP has said that port 4791 is closed to @refused. */
void udp_read_errors(const struct udp_sender *sender, const struct path *at,
		     void (*refused)(const struct path *path));
