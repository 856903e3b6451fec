/* Stream sockets. A stream socket starts unconnected, and becomes a listener or a connection. */
#pragma once

#include "rsocket/socket.h"
#include "rsocket/stream/flow.h"
#include "rsocket/stream/send_ring.h"

enum stream_state {
	STREAM_CONNECTING,
	STREAM_CONNECTED,
	STREAM_OVER,  /* nothing more is sent or arrives; what has arrived can be read */
	STREAM_FAILED /* it never connected */
};

/* The registered memory that the peer writes to. The receive ring follows the map. */
struct receive_area {
	struct target slots[TARGET_SLOTS];
	struct mapped_target map[];
};

struct stream {
	enum stream_state state;
	int failure; /* the errno of a connection that broke, or was never made */
	struct hello theirs;
	struct flow flow;
	uint32_t their_slot; /* the peer's slot that got our latest offer */

	struct ibv_cq *cq;
	struct ibv_mr *receive_area_mr;
	struct receive_area *receive_area;
	uint8_t *ring;
	struct send_ring send_ring;

	/* Only on iWARP, which has no immediate data: a buffer for each receive's message. */
	struct ibv_mr *messages_mr;
	uint64_t receives_posted, receives_completed;
	bool awaits_first_message; /* the connector sends first, as RFC 5044 requires */

	bool stops_reading, stops_writing, resets;
	bool has_sent_end_of_data, has_sent_disconnect;
	bool is_draining;  /* the QP is stopped, and its receives have yet to be flushed */
	int drain_failure; /* what the stream will then end with */
	bool is_orphan;	   /* closed, but kept until its data is delivered */

	int timer_fd;
	int probe_count;     /* keepalive intervals that have begun since the peer was last heard */
	bool has_heard_peer; /* since the timer last expired */

	struct list mappings, unpublished;

	/* The listener that this connection came from, until the handshake has ended. */
	struct rsocket *listener;
};

extern const struct socket_ops unconnected_ops, listener_ops, connection_ops;

static inline bool socket_has_connected(const struct rsocket *socket)
{
	return socket->ops == &connection_ops &&
	       (socket->stream->state == STREAM_CONNECTED || socket->stream->state == STREAM_OVER);
}

/* unconnected.c */
/* Copy the id's addresses to socket->local and socket->remote. */
void socket_read_addresses(struct rsocket *socket);

/* listener.c. The handshake of @child has succeeded or failed. The caller holds no lock. */
void listener_finish_handshake(struct rsocket *listener, struct rsocket *child, bool is_connected);

/* handshake.c */
/* Turn the socket into a connection that has no QP or buffers yet. */
int connection_init(struct rsocket *socket);
int connection_start(struct rsocket *socket, const union address *to);
/* Give up a connect that has had no answer. Only the service thread may call this. */
void connection_abandon(struct rsocket *socket);
/* The offset of the hello in the private data of a connection request. */
size_t connection_hello_offset(const struct rsocket *socket);
/* Accept the request that socket->id came with. The caller has set stream->theirs. */
int connection_accept(struct rsocket *socket);

/* stream.c */
bool stream_is_iwarp(const struct rsocket *socket);
/* Create the QP and the buffers, and write the hello that describes them. */
int stream_open(struct rsocket *socket, uint8_t hello[HELLO_SIZE]);
/* Destroy the QP, the buffers and the id. */
void stream_release(struct rsocket *socket);
/* The same, and end the socket. */
void stream_destroy(struct rsocket *socket);
/* End an established connection now. @failure is an errno, or 0 if the peer has closed or gone. */
void stream_end(struct rsocket *socket, int failure);
/* The same, but only after the messages that the device has already received. */
void stream_break(struct rsocket *socket, int failure);
/* Send pending control messages. If the send queue is full, the service thread sends them later. */
void stream_flush_control(struct rsocket *socket);
void stream_progress(struct rsocket *socket);
void stream_arm(struct rsocket *socket);
/* Returns 0 if the stream may send, -EAGAIN while it connects or drains, else the error. */
int stream_check_writable(const struct stream *stream);

/* data.c */
int stream_send(struct rsocket *socket, struct transfer *transfer);
int stream_receive(struct rsocket *socket, struct transfer *transfer);
short stream_readiness(struct rsocket *socket);

/* close.c */
int stream_shutdown(struct rsocket *socket, int how);
void stream_close(struct rsocket *socket);
/* RSOCKET_AWAIT_DELIVERY, with -errno. The caller holds no lock. */
int streams_await_delivery(uint64_t timeout_ns);
/* Destroy an orphan whose data is all delivered. Otherwise arm it, to be checked again. */
void stream_reap_orphan(struct rsocket *socket);

/* timer.c */
/* Start the time that RSOCKET_ANSWER_MS allows, if that is set. */
int stream_limit_handshake(struct rsocket *socket);
/* Start, stop or restart the keepalive timer, according to the socket's options. */
int keepalive_update(struct rsocket *socket);
void stream_take_timeout(struct rsocket *socket);

/* iomap.c */
/* Send the oldest unpublished mapping. The caller has checked for a credit and queue space. */
int iomap_publish(struct stream *stream);
void iomap_clear(struct stream *stream);
