/*
 * The service thread, which handles the CM events of all of a process's rsockets and the next
 * completion of each armed one. So handshakes proceed while the program is busy, and a socket needs
 * no channels of its own. The thread acknowledges an event before it takes the socket's lock, so
 * ids and CQs can be destroyed under that lock.
 *
 * The thread and its descriptors exist only while some socket is attached.
 */
#pragma once

#include "rsocket/socket.h"

/* Start the service if need be, and keep it running until @socket is detached. Idempotent. */
int service_attach(struct rsocket *socket);
void service_detach(struct rsocket *socket);

/* Stop the service if no socket is attached. The caller holds no socket's lock. */
void service_stop_if_idle(void);

/* End the thread, but keep all else; and start it again. The caller holds no socket's lock. */
int service_pause(void);
int service_resume(void);

/* Drop the service, which belongs to the other side of a fork. Its thread is not running here. */
void service_forget(void);

/* This takes no lock. It is false by the time that the service's descriptors are closed. */
bool service_exists(void);

/* False if the program has closed the service's descriptors, so that no event is handled. */
bool service_is_intact(void);

/* Create an id whose events go to socket->ops->take_event(). Attaches the socket. */
int service_create_id(struct rsocket *socket, enum rdma_port_space space, struct rdma_cm_id **id);

/* Create a CQ whose events go to socket->ops->progress(). NULL, with errno set, on failure. */
struct ibv_cq *service_create_cq(struct rsocket *socket, struct ibv_context *verbs, uint32_t size);

/* Call socket->ops->on_readable() once, when @fd is readable. Attaches the published socket. */
int service_await_readable(struct rsocket *socket, int fd);
