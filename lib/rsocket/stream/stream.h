/* Stream sockets. One starts unconnected, and becomes a listener or a connection. */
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

/* What the peer writes to, in one piece of registered memory. The ring follows the map. */
struct receive_area {
	struct target slots[TARGET_SLOTS];
	struct mapped_target map[];
};

struct stream {
	enum stream_state state;
	int failure; /* the errno of a connection that broke, or was never made */
	struct hello theirs;
	struct flow flow;
	uint32_t their_slot; /* that gets our next offer */

	struct ibv_cq *cq;
	struct ibv_mr *receive_area_mr;
	struct receive_area *receive_area;
	uint8_t *ring;
	struct send_ring send_ring;

	bool stops_reading, stops_writing;
	bool has_sent_end_of_data, has_sent_disconnect;
	bool is_orphan; /* it is closed, and keeps itself until the peer has all */
	int keepalive_fd;

	struct list mappings, unpublished;

	/* Of an accepted one, for as long as the listener has not heard how its handshake ends. */
	struct rsocket *listener;
};

static inline bool stream_has_connected(const struct stream *stream)
{
	return stream->state == STREAM_CONNECTED || stream->state == STREAM_OVER;
}

/* unconnected.c */
extern const struct socket_ops unconnected_ops;
/* Bring socket->local and socket->remote up to date with the id. */
void socket_read_addresses(struct rsocket *socket);

/* listener.c. The handshake of @child is over, for good or ill. The caller holds no lock. */
void listener_finish_handshake(struct rsocket *listener, struct rsocket *child, bool is_connected);

/* handshake.c */
extern const struct socket_ops connection_ops;
/* Make it a connection, with no resources yet. */
int connection_init(struct rsocket *socket);
int connection_start(struct rsocket *socket, const union address *to);
/* What a connector's private data has ahead of the hello. */
size_t connection_hello_offset(const struct rsocket *socket);
/* Answer the request that socket->id came with. stream->theirs is set. */
int connection_accept(struct rsocket *socket);

/* stream.c */
/* The QP and the memory, and the hello that offers them. */
int stream_open(struct rsocket *socket, uint8_t hello[HELLO_SIZE]);
/* Destroy all that it has, and end the socket. */
void stream_destroy(struct rsocket *socket);
/* End a connection that was made. @failure is an errno, or 0 if the peer has simply gone. */
void stream_break(struct rsocket *socket, int failure);
/* Send what the peer is owed. What does not fit is left to the service. */
void stream_flush_control(struct rsocket *socket);
void stream_progress(struct rsocket *socket);
void stream_arm(struct rsocket *socket);
/* Why nothing can be sent: -EAGAIN while it connects. 0 if something can, given room. */
int stream_check_writable(const struct stream *stream);

/* data.c */
int stream_send(struct rsocket *socket, struct transfer *transfer);
int stream_receive(struct rsocket *socket, struct transfer *transfer);
short stream_readiness(struct rsocket *socket);

/* ending.c */
int stream_shutdown(struct rsocket *socket, int how);
void stream_close(struct rsocket *socket);
/* Let go of an orphan that has nothing left to deliver, or else have the service look again. */
void stream_reap_orphan(struct rsocket *socket);

/* heartbeat.c */
/* Start, stop or change the probing of a connection, as its options now say. */
int keepalive_update(struct rsocket *socket);
void keepalive_send(struct rsocket *socket);

/* iomap.c */
/* Tell the peer of the oldest mapping that it does not know. There is a credit, and room. */
int iomap_publish(struct stream *stream);
void iomap_clear(struct stream *stream);
