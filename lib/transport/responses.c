#include "transport/responses.h"

#include <stdlib.h>

#include "transport/work.h"

struct fetch {
	uint32_t psn; /* of the next packet to send */
	bool is_read, has_begun;
	uint32_t rkey, length; /* what is left of a READ */
	const void *pd;
	union {
		uint64_t address;
		uint64_t original;
	};
};

struct fetch_log {
	uint32_t head, tail;
	struct fetch owed[MAX_FETCHES];

	/* An atomic must not run twice, so a repeated request gets the remembered result. */
	uint64_t atomic_count;
	struct {
		uint32_t psn;
		uint64_t original;
	} atomics[MAX_FETCHES];
};

bool responses_prepare(struct qp *qp)
{
	if (!qp->responder.fetches)
		qp->responder.fetches = calloc(1, sizeof(struct fetch_log));
	return qp->responder.fetches != NULL;
}

bool responses_are_full(const struct qp *qp)
{
	return qp->responder.fetches->tail - qp->responder.fetches->head == MAX_FETCHES;
}

bool responses_are_final(const struct qp *qp)
{
	return qp->responder.syndrome > AETH_NAK_SEQUENCE;
}

void responses_owe_ack(struct qp *qp, uint8_t syndrome, uint32_t psn)
{
	struct responder *resp = &qp->responder;

	resp->owes_ack = true;
	resp->syndrome = syndrome;
	resp->ack_psn = psn & PSN_MASK;
	qp->ops->wake(qp);
}

static void owe_fetch(struct qp *qp, const struct fetch *fetch)
{
	struct fetch_log *log = qp->responder.fetches;

	/* A requester that has gone back will ask again for all that follows. */
	for (; log->tail != log->head; log->tail--) {
		const struct fetch *last = &log->owed[(log->tail - 1) % MAX_FETCHES];

		if (psn_distance(last->psn + work_packet_count(qp, last->length), fetch->psn) <= 0)
			break;
	}
	if (!responses_are_full(qp))
		log->owed[log->tail++ % MAX_FETCHES] = *fetch;
	/* Answer now if we can: a WRITE that follows may change the memory. */
	responses_transmit(qp);
}

void responses_owe_read(struct qp *qp, const struct packet *request)
{
	owe_fetch(qp, &(struct fetch){ .psn = request->psn,
				       .is_read = true,
				       .pd = qp->domain.pd,
				       .rkey = request->rkey,
				       .length = request->dma_length,
				       .address = request->address });
}

void responses_owe_empty_read(struct qp *qp, uint32_t psn)
{
	owe_fetch(qp, &(struct fetch){ .psn = psn, .is_read = true });
}

void responses_owe_atomic(struct qp *qp, uint32_t psn, uint64_t original)
{
	struct fetch_log *log = qp->responder.fetches;
	size_t newest = log->atomic_count++ % MAX_FETCHES;

	log->atomics[newest].psn = psn;
	log->atomics[newest].original = original;
	owe_fetch(qp, &(struct fetch){ .psn = psn, .original = original });
}

bool responses_repeat_atomic(struct qp *qp, uint32_t psn)
{
	const struct fetch_log *log = qp->responder.fetches;

	for (uint64_t age = 1; age <= MIN(log->atomic_count, MAX_FETCHES); age++) {
		size_t i = (log->atomic_count - age) % MAX_FETCHES;

		if (log->atomics[i].psn == psn) {
			owe_fetch(qp, &(struct fetch){ .psn = psn,
						       .original = log->atomics[i].original });
			return true;
		}
	}
	return false;
}

/* Returns what work_emit() does. A response that is lost is for the requester to notice. */
static int respond(struct qp *qp, struct packet *packet, const struct span *payload)
{
	packet->dest_qpn = qp->attr.dest_qp_num;
	packet->msn = qp->responder.msn;
	return work_emit(qp, &qp->path, packet, payload);
}

static bool send_read_part(struct qp *qp, struct fetch_log *log, struct fetch *read)
{
	bool is_last = read->length <= qp->segment_size;
	struct packet packet = { .psn = read->psn,
				 .syndrome = AETH_ACK,
				 .length = is_last ? read->length : qp->segment_size };
	struct ibv_sge source = { read->address, read->length, read->rkey };
	struct domain domain = { qp->domain.regions, read->pd, qp->domain.qpn };
	struct span payload;
	int err = -EFAULT;

	if (read->has_begun)
		packet.opcode = is_last ? OP_READ_LAST : OP_READ_MIDDLE;
	else
		packet.opcode = is_last ? OP_READ_ONLY : OP_READ_FIRST;
	/* The region may have gone since the request was checked. */
	if (!memory_map(&domain, &source, 1, 0, packet.length, IBV_ACCESS_REMOTE_READ, &payload))
		err = respond(qp, &packet, &payload);
	if (err == -EFAULT) {
		log->head = log->tail;
		responses_owe_ack(qp, AETH_NAK_ACCESS, read->psn);
		return true;
	}
	if (err == -EAGAIN)
		return false;
	read->has_begun = true;
	read->psn = (read->psn + 1) & PSN_MASK;
	read->address += packet.length;
	read->length -= packet.length;
	log->head += is_last;
	return true;
}

static bool send_atomic_result(struct qp *qp, struct fetch_log *log, const struct fetch *atomic)
{
	struct packet packet = { .opcode = OP_ATOMIC_ACK,
				 .psn = atomic->psn,
				 .syndrome = AETH_ACK,
				 .original = atomic->original };

	if (respond(qp, &packet, NULL) == -EAGAIN)
		return false;
	log->head++;
	return true;
}

/* The program is told once: by a receive completion if there was one to fail, else by an event. */
static void end_connection(struct qp *qp, uint8_t syndrome)
{
	bool is_access = syndrome == AETH_NAK_ACCESS;

	if (syndrome == AETH_NAK_OPERATION) {
		work_fail(qp, IBV_WC_REM_OP_ERR);
		return;
	}
	if (!qp->responder.has_reported)
		qp->ops->raise(qp, is_access ? IBV_EVENT_QP_ACCESS_ERR : IBV_EVENT_QP_REQ_ERR);
	work_fail(qp, is_access ? IBV_WC_REM_ACCESS_ERR : IBV_WC_REM_INV_REQ_ERR);
}

void responses_transmit(struct qp *qp)
{
	struct responder *resp = &qp->responder;
	struct fetch_log *log = resp->fetches;

	while (log && log->head != log->tail) {
		struct fetch *fetch = &log->owed[log->head % MAX_FETCHES];

		if (!(fetch->is_read ? send_read_part(qp, log, fetch)
				     : send_atomic_result(qp, log, fetch)))
			return;
	}
	if (!resp->owes_ack ||
	    respond(qp,
		    &(struct packet){
			    .opcode = OP_ACK, .psn = resp->ack_psn, .syndrome = resp->syndrome },
		    NULL) == -EAGAIN)
		return;
	resp->owes_ack = false;
	if (responses_are_final(qp))
		end_connection(qp, resp->syndrome);
}
