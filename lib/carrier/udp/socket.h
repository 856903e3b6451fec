/* RoCEv2 on ordinary UDP sockets: opening them, and their options and control messages. */
#pragma once

#include <sys/socket.h>

#include "host/addresses.h"
#include "wire/address.h"
#include "wire/icrc.h"

/* The source port of RoCE is free, so each process sends from a socket of its own. */
struct udp_sender {
	int fd;
	uint16_t port;
	uint8_t hop_limit; /* what a unicast datagram gets if it asks for none */
	/* The largest packet that the kernel can split a datagram into; 0 if it splits none. */
	uint16_t largest_segment;
	uint16_t to_port; /* where it sends to, at any address; the owner sets this */
};

/* A datagram may carry a traffic class, a hop limit and a segment size. */
#define UDP_SEND_CONTROL_SIZE (3 * CMSG_SPACE(sizeof(int)))

enum { UDP_RECEIVE_CONTROL_SIZE = 128, INDEX_PROBE_SIZE = 1 };

/* Bind a socket to the local address of @at, to send from. */
int udp_open_sender(struct udp_sender *sender, const struct path *at);

/*
 * Bind a socket there to receive on, and return it, not yet adopted. Any number of processes may
 * have the port of a multicast group. On an address of ours the port must be free, unless
 * @is_another: the new socket then joins our user's SO_REUSEPORT group.
 */
int udp_open_port(const struct path *at, uint16_t number, bool is_another);

/* Send all packets for the SO_REUSEPORT group of @fd to the socket at @index in that group. */
void udp_steer(int fd, unsigned index);

/*
 * The kernel renumbers a group's sockets when one closes, and does not tell a socket its index. So
 * we send a one-byte datagram to each of the @count indexes, and see which of them comes to us.
 */
void udp_send_index_probes(const struct udp_sender *sender, const struct path *at, unsigned count);

/* Join or leave a group on an interface. */
int udp_set_membership(int fd, const union ibv_gid *group, unsigned ifindex, bool is_member);

/* The path of a message that a socket at @at has received; and a control message's value, or 0. */
struct path udp_path_of(struct msghdr *message, const struct path *at);
int udp_control_value(struct msghdr *message, int level, int type);

/* Take one error from the socket. Returns true if ICMP has said that the port at *@to is closed. */
bool udp_take_refusal(const struct udp_sender *sender, const struct path *at, struct path *to);
