/* A connection's QP: its creation, its completions, and the control messages that it sends. */
#include "rsocket/stream/stream.h"

#include <stdlib.h>

#include "base/descriptor.h"
#include "host/nic.h"
#include "rsocket/buffer.h"
#include "rsocket/service.h"

enum {
	/* Control messages use a receive but no credit. */
	SPARE_RECEIVES = 16,
	COMPLETIONS_PER_POLL = 32,
	/* With seven retries that is 18 minutes, about as long as TCP retransmits. */
	ACK_TIMEOUT_137_S = 25,
};

#define RECEIVE_WR_ID UINT64_MAX

bool stream_is_iwarp(const struct rsocket *socket)
{
	return socket->id->verbs->device->transport_type == IBV_TRANSPORT_IWARP;
}

static uint32_t receive_depth(const struct rsocket *socket)
{
	return socket->options.receive_queue + SPARE_RECEIVES;
}

/* On iWARP, where receive number @index puts its message. */
static uint32_t *message_buffer(const struct rsocket *socket, uint64_t index)
{
	return (uint32_t *)socket->stream->messages_mr->addr + index % receive_depth(socket);
}

static struct ibv_sge next_message_buffer(const struct rsocket *socket)
{
	return (struct ibv_sge){ (uintptr_t)message_buffer(socket,
							   socket->stream->receives_posted++),
				 sizeof(uint32_t), socket->stream->messages_mr->lkey };
}

static int post_receives(struct rsocket *socket, uint32_t count)
{
	struct ibv_recv_wr batch[COMPLETIONS_PER_POLL], *refused;
	struct ibv_sge buffers[COMPLETIONS_PER_POLL];
	bool has_buffers = socket->stream->messages_mr;
	int err = 0;

	while (count && !err) {
		uint32_t size = MIN(count, ARRAY_SIZE(batch));

		for (uint32_t i = 0; i < size; i++) {
			batch[i] = (struct ibv_recv_wr){ RECEIVE_WR_ID,
							 i + 1 < size ? &batch[i + 1] : NULL,
							 &buffers[i], has_buffers };
			if (has_buffers)
				buffers[i] = next_message_buffer(socket);
		}
		err = ibv_post_recv(socket->id->qp, batch, &refused);
		count -= size;
	}
	return -err;
}

/*
 * The software device of a stopped process sends no ACKs, so it needs far more patience than an
 * adapter. It resends after the measured round trip, so a long timeout delays no recovery.
 */
static void tolerate_stopped_peers(struct rdma_cm_id *id, const struct ibv_device_attr *device)
{
	if (device->vendor_id == NIC_VENDOR_ID)
		rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT,
				&(uint8_t){ ACK_TIMEOUT_137_S }, sizeof(uint8_t));
}

static int create_qp(struct rsocket *socket)
{
	struct options *options = &socket->options;
	struct stream *stream = socket->stream;
	struct ibv_qp_init_attr init = { .qp_type = IBV_QPT_RC };
	int requests_per_message = stream_is_iwarp(socket) ? 2 : 1;
	struct ibv_device_attr device;

	if (ibv_query_device(socket->id->verbs, &device))
		return last_error();
	tolerate_stopped_peers(socket->id, &device);
	options->send_queue = MIN(options->send_queue, device.max_qp_wr / requests_per_message);
	options->receive_queue = MIN(options->receive_queue, device.max_qp_wr - SPARE_RECEIVES);
	init.cap = (struct ibv_qp_cap){ options->send_queue * requests_per_message,
					receive_depth(socket), 1, 1, options->inline_size };
	init.send_cq = init.recv_cq = stream->cq = service_create_cq(
		socket, socket->id->verbs, init.cap.max_send_wr + init.cap.max_recv_wr);
	if (!init.send_cq || rdma_create_qp(socket->id, NULL, &init))
		return last_error();
	if (stream_is_iwarp(socket)) {
		stream->messages_mr =
			buffer_create(socket->id->pd, receive_depth(socket) * sizeof(uint32_t),
				      IBV_ACCESS_LOCAL_WRITE);
		if (!stream->messages_mr)
			return last_error();
	}
	socket->is_armed = false;
	return post_receives(socket, receive_depth(socket));
}

static int create_receive_area(struct rsocket *socket, struct hello *ours)
{
	struct stream *stream = socket->stream;
	uint32_t ring_size = socket->options.receive_buffer & ~1U;
	size_t ring_offset =
		roundup(sizeof(struct receive_area) +
				socket->options.map_slots * sizeof(struct mapped_target),
			64);

	stream->receive_area_mr = buffer_create(socket->id->pd, ring_offset + ring_size,
						IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
	if (!stream->receive_area_mr)
		return last_error();
	stream->receive_area = stream->receive_area_mr->addr;
	stream->ring = (uint8_t *)stream->receive_area + ring_offset;
	flow_init(&stream->flow, ring_size, socket->options.receive_queue);
	*ours = (struct hello){ .marks_end = true,
				.credits = socket->options.receive_queue,
				.map_slots = socket->options.map_slots,
				.slots = { (uintptr_t)stream->receive_area,
					   stream->receive_area_mr->rkey, TARGET_SLOTS },
				.buffer = { (uintptr_t)stream->ring, stream->receive_area_mr->rkey,
					    ring_size / 2 } };
	return 0;
}

int stream_open(struct rsocket *socket, uint8_t hello[HELLO_SIZE])
{
	const struct options *options = &socket->options;
	struct hello ours;
	int err = create_qp(socket);

	if (!err)
		err = create_receive_area(socket, &ours);
	if (err)
		return err;
	hello_encode(&ours, hello);
	socket->stream->send_ring =
		(struct send_ring){ .qp = socket->id->qp,
				    .ring_size = options->send_buffer,
				    .queue_size = options->send_queue,
				    .inline_size = options->inline_size,
				    .lacks_immediate = stream_is_iwarp(socket) };
	return send_ring_open(&socket->stream->send_ring);
}

void stream_release(struct rsocket *socket)
{
	struct stream *stream = socket->stream;

	if (!socket->id)
		return;
	rdma_destroy_qp(socket->id);
	if (stream->cq)
		ibv_destroy_cq(stream->cq);
	stream->cq = NULL;
	iomap_clear(stream);
	buffer_destroy(stream->send_ring.mr);
	buffer_destroy(stream->receive_area_mr);
	buffer_destroy(stream->messages_mr);
	rdma_destroy_id(socket->id);
	socket->id = NULL;
}

void stream_destroy(struct rsocket *socket)
{
	struct stream *stream = socket->stream;

	stream_release(socket);
	descriptor_close(stream->timer_fd);
	if (stream->listener)
		socket_release(stream->listener);
	free(stream);
	socket_end(socket);
}

void stream_end(struct rsocket *socket, int failure)
{
	struct stream *stream = socket->stream;

	if (stream->state != STREAM_CONNECTED)
		return;
	/*
	 * A peer that marks the end of its data, and has gone without doing so, has died. librdmacm
	 * sends no such mark at exit.
	 */
	if (!failure && stream->theirs.marks_end && !stream->flow.has_all_data)
		failure = ECONNRESET;
	stream->state = STREAM_OVER;
	stream->is_draining = false;
	socket->error = stream->failure = failure;
	if (failure)
		rdma_disconnect(socket->id);
	socket_notify(socket);
}

/*
 * Neither a CM event nor a failed send is ordered with the completions of the receive queue. Only
 * a flushed receive shows that every message has been taken, so the stream ends there.
 */
static void start_drain(struct rsocket *socket, int failure)
{
	struct stream *stream = socket->stream;

	if (stream->state != STREAM_CONNECTED || stream->is_draining)
		return;
	stream->is_draining = true;
	stream->drain_failure = failure;
	if (ibv_modify_qp(socket->id->qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_ERR },
			  IBV_QP_STATE))
		stream_end(socket, failure);
}

void stream_break(struct rsocket *socket, int failure)
{
	start_drain(socket, failure);
	stream_progress(socket);
}

int stream_check_writable(const struct stream *stream)
{
	if (stream->state == STREAM_CONNECTING || stream->is_draining)
		return -EAGAIN;
	if (stream->failure)
		return -stream->failure;
	return stream->stops_writing || stream->state == STREAM_OVER ? -EPIPE : 0;
}

/* Control messages */

static int send_credits(struct stream *stream)
{
	struct flow *flow = &stream->flow;
	uint32_t half = flow->ring_size / 2,
		 size = flow_can_offer(flow) ? sizeof(struct target) : 0;
	struct target offer = { (uintptr_t)stream->ring + flow->offered % flow->ring_size,
				stream->receive_area_mr->rkey, half };
	struct target slot = stream->theirs.slots;

	if (size) {
		stream->their_slot = (stream->their_slot + 1) % slot.length;
		slot.address += stream->their_slot * sizeof(offer);
		flow->offered += half;
	}
	offer = target_for(offer, stream->theirs.swaps_bytes);
	flow->told_limit = flow->limit;
	return send_ring_write_control(&stream->send_ring, &offer, size, &slot,
				       message_make(MESSAGE_CREDITS, flow->limit));
}

static int send_shutdown(struct stream *stream)
{
	uint32_t control = stream->stops_reading ? CONTROL_DISCONNECT : CONTROL_NO_MORE_DATA;

	stream->has_sent_disconnect = stream->stops_reading;
	stream->has_sent_end_of_data = true;
	return send_ring_write_control(
		&stream->send_ring, NULL, 0, &(struct target){ 0 },
		message_make(MESSAGE_CONTROL, stream->resets ? CONTROL_RESET : control));
}

typedef int control_sender(struct stream *stream);

static control_sender *next_control(const struct stream *stream)
{
	if (stream->state != STREAM_CONNECTED || stream->is_draining || stream->has_sent_disconnect)
		return NULL;
	if (stream->stops_writing && (stream->stops_reading || !stream->has_sent_end_of_data))
		return send_shutdown;
	if (flow_needs_credit_update(&stream->flow))
		return send_credits;
	return !list_is_empty(&stream->unpublished) && flow_has_credit(&stream->flow)
		       ? iomap_publish
		       : NULL;
}

/* Returns false if pending control messages, or a drain, have to wait for a completion. */
static bool send_pending_control(struct rsocket *socket)
{
	struct stream *stream = socket->stream;

	for (control_sender *next; (next = next_control(stream));) {
		if (send_ring_is_full(&stream->send_ring) || stream->awaits_first_message)
			return false;
		if (next(stream))
			start_drain(socket, ECONNRESET);
	}
	return !stream->is_draining;
}

/* Completions */

/* Returns false if the receive brought no message, or one that violates the protocol. */
static bool take_message(struct rsocket *socket, const struct ibv_wc *wc)
{
	struct stream *stream = socket->stream;

	stream->awaits_first_message = false;
	if (stream->messages_mr)
		return wc->byte_len == sizeof(uint32_t) &&
		       flow_receive(&stream->flow,
				    *message_buffer(socket, stream->receives_completed++));
	return wc->wc_flags & IBV_WC_WITH_IMM && flow_receive(&stream->flow, be32toh(wc->imm_data));
}

static void take_completion(struct rsocket *socket, const struct ibv_wc *wc)
{
	struct stream *stream = socket->stream;

	if (wc->wr_id != RECEIVE_WR_ID)
		send_ring_complete(&stream->send_ring, wc->wr_id);
	if (stream->state != STREAM_CONNECTED)
		return;
	stream->has_heard_peer = true;
	if (wc->status && wc->wr_id != RECEIVE_WR_ID)
		start_drain(socket, wc->status == IBV_WC_RETRY_EXC_ERR ? ETIMEDOUT : ECONNRESET);
	else if (wc->status)
		stream_end(socket, stream->is_draining ? stream->drain_failure : ECONNRESET);
	else if (wc->wr_id == RECEIVE_WR_ID && !take_message(socket, wc))
		stream_end(socket, EPROTO);
	else if (stream->flow.has_ended)
		stream_end(socket, stream->flow.is_reset ? ECONNRESET : 0);
}

static void take_completions(struct rsocket *socket)
{
	struct ibv_wc completions[COMPLETIONS_PER_POLL];
	struct stream *stream = socket->stream;
	int count;

	do {
		uint32_t received = 0;

		count = ibv_poll_cq(stream->cq, COMPLETIONS_PER_POLL, completions);
		for (int i = 0; i < count; i++) {
			received += completions[i].wr_id == RECEIVE_WR_ID;
			take_completion(socket, &completions[i]);
		}
		if (stream->state == STREAM_CONNECTED && post_receives(socket, received))
			start_drain(socket, ECONNRESET);
		if (count > 0)
			socket_notify(socket);
	} while (count == COMPLETIONS_PER_POLL);
}

void stream_arm(struct rsocket *socket)
{
	if (socket->stream->cq)
		ibv_req_notify_cq(socket->stream->cq, 0);
}

void stream_flush_control(struct rsocket *socket)
{
	while (!send_pending_control(socket) && !socket->is_armed) {
		socket_arm(socket);
		take_completions(socket);
	}
}

/* Messages that arrive before the handshake has ended stay in the CQ until it has. */
void stream_progress(struct rsocket *socket)
{
	if (socket->stream->state != STREAM_CONNECTED)
		return;
	take_completions(socket);
	stream_flush_control(socket);
}
