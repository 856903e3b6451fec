/* urcm on the near host, and on the far one a plain socket that the test drives. */
#pragma once

#include "hosts.h"
#include "wire/mad.h"
#include "wire/packet.h"

extern int far_socket;
extern int seen_tos, seen_ttl; /* of the latest MAD received */
extern const struct packet mad_header;

/* -1 if it is taken. */
int open_port(const char *host, uint16_t port);

/* With the socket on port 4791. From any other it can only send, and leaves that one to urcm. */
void make_scripted_host(void);
void script_from(uint16_t port);

struct mad request_for(const char *header_dst);
struct mad receive_mad(void);

/* A byte at @spoil is changed after the ICRC has been worked out, unless that is negative. */
void send_packet(const struct packet *packet, const void *payload, int spoil);
void send_mad(struct mad mad, int spoil);
