/*
 * The UDP ports that other hosts send to: 4791, and the CM's if that differs, at each local address
 * in use. Calls hold the control lock, unless they say otherwise.
 *
 * One user's processes share the socket of a port: see carrier/udp/sharing.h. One of them, the
 * reader, reads it and forwards the others' packets to them. The others stand by, and one becomes
 * the reader if the reader dies or leaves packets unread. Meanwhile the packets wait in the socket.
 */
#pragma once

#include "carrier/udp/orphans.h"
#include "carrier/udp/socket.h"

/* The port of CM messages. It changes only while none is open. */
extern uint16_t udp_cm_port;

/*
 * Be reachable at port @number of the local address of @at from now on. Returns -EADDRINUSE if
 * another user or the kernel has the port, and -ERESTART if it is too early to be sure of that. If
 * @at leads to a multicast group, nothing is expected back, and only a sending socket is opened.
 */
int udp_port_open(const struct path *at, uint16_t number);

/* The caller holds every shard's lock. */
void udp_ports_close(void);

/* Open the sending sockets that udp_ports_close() has closed, for address handles from before. */
void udp_ports_reopen_senders(void);

/*
 * The socket that sends to port @number from the local address of @at, or NULL. Any shard's lock.
 */
struct udp_sender *udp_port_find_sender(const struct path *at, uint16_t number);

/* Receive all that has been read from the port at @at for @shard, by us or by another process. */
void udp_port_drain(struct shard *shard, const struct path *at);

/* As orphans_record(), for a connection with the path @to. */
void udp_port_record_close(struct close_record **record, const struct path *to,
			   const uint8_t mad[MAD_SIZE]);

/* The process in @slot has died: take over the ports that it read, and close its connections. */
void udp_ports_survive(uint16_t slot);

/* This process is ending: read no more, and leave what is in the ports to those that share them. */
void udp_ports_leave(void);

/* Those of struct polling_ops, under the lock of @shard. */
void udp_ports_poll(struct shard *shard, bool is_loop);
void udp_ports_stop_polling(struct shard *shard, bool will_sleep);
void udp_ports_set_streaming(struct shard *shard, bool is_streaming);
