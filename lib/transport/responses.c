#include "transport/responses.h"

#include <assert.h>
#include <stdlib.h>

#include "transport/work.h"

struct response {
	uint32_t psn; /* of the next packet to send */
	bool is_read, has_begun;
	uint32_t rkey, length; /* what is left of a READ */
	const void *pd;
	union {
		uint64_t address;
		uint64_t original;
	};
};

struct rd_atomic_queue {
	uint32_t head, tail;
	struct response pending[MAX_FETCHES];

	/* An atomic must not run twice, so a repeated request gets the remembered result. */
	uint64_t atomic_count;
	struct {
		uint32_t psn;
		uint64_t original;
	} atomics[MAX_FETCHES];
};

bool responses_prepare(struct qp *qp)
{
	if (!qp->responder.rd_atomics)
		qp->responder.rd_atomics = calloc(1, sizeof(struct rd_atomic_queue));
	return qp->responder.rd_atomics != NULL;
}

bool responses_are_full(const struct qp *qp)
{
	assert(qp->responder.rd_atomics);
	return qp->responder.rd_atomics->tail - qp->responder.rd_atomics->head == MAX_FETCHES;
}

bool responses_have_data_waiting(const struct qp *qp)
{
	const struct rd_atomic_queue *queue = qp->responder.rd_atomics;

	return queue && queue->head != queue->tail;
}

bool responses_are_final(const struct qp *qp)
{
	return qp->responder.syndrome > AETH_NAK_SEQUENCE;
}

void responses_queue_ack(struct qp *qp, uint8_t syndrome, uint32_t psn)
{
	struct responder *resp = &qp->responder;

	resp->has_pending_ack = true;
	resp->syndrome = syndrome;
	resp->ack_psn = psn & PSN_MASK;
	if (responses_are_final(qp) && !resp->has_failed_recv)
		explain("QP %#x refuses a request from QP %#x", qp->domain.qpn,
			qp->attr.dest_qp_num);
	qp->ops->wake(qp);
}

static void queue_response(struct qp *qp, const struct response *response)
{
	struct rd_atomic_queue *queue = qp->responder.rd_atomics;

	assert(queue && queue->tail - queue->head <= MAX_FETCHES);
	/* A requester that retransmits this request will retransmit all later ones too. */
	for (; queue->tail != queue->head; queue->tail--) {
		const struct response *last = &queue->pending[(queue->tail - 1) % MAX_FETCHES];

		if (psn_distance(last->psn + work_packet_count(qp, last->length), response->psn) <=
		    0)
			break;
	}
	if (!responses_are_full(qp))
		queue->pending[queue->tail++ % MAX_FETCHES] = *response;
	/* Leave a READ with middle packets to the QP's task, which sends it in stages. */
	if (qp->cwnd && response->length > 2 * qp->segment_size && !responses_are_full(qp))
		qp->ops->wake(qp);
	else
		responses_finish(qp);
}

void responses_queue_read(struct qp *qp, const struct packet *request)
{
	queue_response(qp, &(struct response){ .psn = request->psn,
					       .is_read = true,
					       .pd = qp->domain.pd,
					       .rkey = request->rkey,
					       .length = request->dma_length,
					       .address = request->address });
}

void responses_queue_empty_read(struct qp *qp, uint32_t psn)
{
	queue_response(qp, &(struct response){ .psn = psn, .is_read = true });
}

void responses_queue_atomic(struct qp *qp, uint32_t psn, uint64_t original)
{
	struct rd_atomic_queue *queue = qp->responder.rd_atomics;
	size_t newest = queue->atomic_count++ % MAX_FETCHES;

	queue->atomics[newest].psn = psn;
	queue->atomics[newest].original = original;
	queue_response(qp, &(struct response){ .psn = psn, .original = original });
}

bool responses_repeat_atomic(struct qp *qp, uint32_t psn)
{
	const struct rd_atomic_queue *queue = qp->responder.rd_atomics;

	for (uint64_t age = 1; age <= MIN(queue->atomic_count, MAX_FETCHES); age++) {
		size_t i = (queue->atomic_count - age) % MAX_FETCHES;

		if (queue->atomics[i].psn == psn) {
			queue_response(
				qp, &(struct response){ .psn = psn,
							.original = queue->atomics[i].original });
			return true;
		}
	}
	return false;
}

/* Returns work_emit()'s result. If a response is lost, the requester retransmits. */
static int respond(struct qp *qp, struct packet *packet, const struct span *payload)
{
	packet->dest_qpn = qp->attr.dest_qp_num;
	packet->msn = qp->responder.msn;
	return work_emit(qp, &qp->path, packet, payload);
}

/* Send the next packet of @read from @payload, and advance both past it. */
static int send_read_part(struct qp *qp, struct response *read, struct packet *packet,
			  struct span *payload)
{
	bool is_last = read->length <= qp->segment_size;
	int err;

	if (read->has_begun)
		packet->opcode = is_last ? OP_READ_LAST : OP_READ_MIDDLE;
	else
		packet->opcode = is_last ? OP_READ_ONLY : OP_READ_FIRST;
	packet->psn = read->psn;
	packet->length = payload->pieces->length = is_last ? read->length : qp->segment_size;
	err = respond(qp, packet, payload);
	if (err == -EAGAIN || err == -EFAULT)
		return err;
	read->has_begun = true;
	read->psn = (read->psn + 1) & PSN_MASK;
	read->address += packet->length;
	read->length -= packet->length;
	payload->pieces->start += packet->length;
	return 0;
}

/*
 * A READ's first and last responses have an AETH, so they are longer than the middle ones, and need
 * other UDP datagrams. Several QPs can share those datagrams. So a READ is sent in three stages:
 * first, middle and last. The other QPs send between the stages.
 */
static bool ends_stage(const struct qp *qp, const struct response *read, const struct packet *sent)
{
	return (sent->opcode == OP_READ_MIDDLE) != (read->length > qp->segment_size);
}

/* The region is looked up again, since it may have been deregistered while the READ waited. */
HOT NOINLINE static int send_read(struct qp *qp, struct response *read, bool in_stages)
{
	struct ibv_sge source = { read->address, read->length, read->rkey };
	struct domain domain = { qp->domain.regions, read->pd, qp->domain.qpn };
	struct packet packet = { .syndrome = AETH_ACK };
	struct span payload;
	int err;

	/* A READ of no bytes maps no piece, and would leave this unset. */
	payload.pieces->start = 0;
	if (memory_map(&domain, &source, 1, 0, read->length, IBV_ACCESS_REMOTE_READ, &payload))
		return same_reason(-EFAULT);
	while (!(err = send_read_part(qp, read, &packet, &payload)) && read->length) {
		if (in_stages && ends_stage(qp, read, &packet)) {
			qp->ops->wake(qp);
			return -EAGAIN;
		}
	}
	return err;
}

static int send_atomic_result(struct qp *qp, const struct response *atomic)
{
	struct packet packet = { .opcode = OP_ATOMIC_ACK,
				 .psn = atomic->psn,
				 .syndrome = AETH_ACK,
				 .original = atomic->original };

	return respond(qp, &packet, NULL);
}

/* Returns false if the oldest response has to wait, for room or for its next stage. */
static bool send_oldest(struct qp *qp, struct rd_atomic_queue *queue, bool in_stages)
{
	struct response *response = &queue->pending[queue->head % MAX_FETCHES];
	int err = response->is_read ? send_read(qp, response, in_stages)
				    : send_atomic_result(qp, response);

	if (err == -EFAULT) {
		queue->head = queue->tail;
		responses_queue_ack(qp, same_reason(AETH_NAK_ACCESS), response->psn);
	} else if (err != -EAGAIN) {
		queue->head++;
	}
	return err != -EAGAIN;
}

/* The program is told once: by a receive completion if there was one to fail, else by an event. */
void responses_end_connection(struct qp *qp, uint8_t syndrome)
{
	bool is_access = syndrome == AETH_NAK_ACCESS;
	enum ibv_wc_status cause = is_access ? same_reason(IBV_WC_REM_ACCESS_ERR)
					     : same_reason(IBV_WC_REM_INV_REQ_ERR);

	if (syndrome == AETH_NAK_OPERATION)
		cause = same_reason(IBV_WC_REM_OP_ERR);
	else if (!qp->responder.has_failed_recv)
		qp->ops->raise(qp, is_access ? IBV_EVENT_QP_ACCESS_ERR : IBV_EVENT_QP_REQ_ERR);
	work_fail(qp, because(cause, "it has refused a request"));
}

static void send_queued(struct qp *qp, bool in_stages)
{
	struct responder *resp = &qp->responder;

	while (responses_have_data_waiting(qp))
		if (resp->holds_reads || !send_oldest(qp, resp->rd_atomics, in_stages))
			return;
	if (!resp->has_pending_ack ||
	    respond(qp,
		    &(struct packet){
			    .opcode = OP_ACK, .psn = resp->ack_psn, .syndrome = resp->syndrome },
		    NULL) == -EAGAIN)
		return;
	resp->has_pending_ack = false;
	if (responses_are_final(qp))
		responses_end_connection(qp, resp->syndrome);
}

void responses_transmit(struct qp *qp)
{
	send_queued(qp, qp->cwnd != NULL);
}

void responses_finish(struct qp *qp)
{
	send_queued(qp, false);
}
