/*
 * The one thread that serves all of a process's rsockets. It takes their CM events, and the next
 * completion of each that is armed, so handshakes go on while the program is busy and no descriptor
 * is spent on a socket's channels. It acknowledges an event before it takes the socket's lock, so
 * ids and CQs can be destroyed under that lock.
 */
#pragma once

#include "rsocket/socket.h"

/* An id whose events go to socket->ops->take_event(). Starts the thread if need be. */
int service_create_id(struct rsocket *socket, enum rdma_port_space space, struct rdma_cm_id **id);

/* A CQ whose events disarm the socket and make it progress. NULL, with errno set, on failure. */
struct ibv_cq *service_create_cq(struct rsocket *socket, struct ibv_context *verbs, uint32_t size);

/* Call socket->ops->on_readable() once, when @fd is readable. The socket is published. */
int service_watch_readable(const struct rsocket *socket, int fd);
