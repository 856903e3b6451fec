/* urcm on the near host, and on the far one a plain socket that the test drives. */
#pragma once

#include "hosts.h"
#include "wire/mad.h"
#include "wire/packet.h"

enum { MTU = 1024, SCRIPT_QPN = 0x20 };

extern int far_socket;
extern int seen_tos, seen_ttl;	 /* of the latest MAD received */
extern uint8_t seen_bytes[2048]; /* of the latest other packet */
extern const struct packet mad_header;

/* -1 if it is taken. */
int open_port(const char *host, uint16_t port);

/* With the socket on port 4791. From any other it can only send, and leaves that one to urcm. */
void make_scripted_host(void);
void script_from(uint16_t port);

struct mad request_for(const char *header_dst);
struct mad receive_mad(void);
/* Skips CM messages, which urcm may have repeated. */
struct packet receive_packet(void);

/* A byte at @spoil is changed after the ICRC has been worked out, unless that is negative. */
void send_packet(const struct packet *packet, const void *payload, int spoil);
void send_mad(struct mad mad, int spoil);
/* Packets with no payload and one opcode, in one datagram, so that urcm reads them together. */
void send_joined(const struct packet *packets, size_t count);

/* Connect the script's QP @qpn to the listener. Returns the header of its first request. */
struct packet connect_script_to(struct end *end, uint32_t qpn);
