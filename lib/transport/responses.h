/* A responder's pending responses: READ data and atomic results, then one ACK or NAK. */
#pragma once

#include "transport/qp.h"

/* Allocate the rd_atomic queue, which most QPs never need. Returns false without memory. */
bool responses_prepare(struct qp *qp);
bool responses_are_full(const struct qp *qp);

/* Whether a READ or an atomic is not fully answered yet. */
bool responses_have_data_waiting(const struct qp *qp);

/* True once a NAK that ends the connection has been queued. */
bool responses_are_final(const struct qp *qp);

void responses_queue_ack(struct qp *qp, uint8_t syndrome, uint32_t psn);

/* Call responses_prepare() first. Each replaces the queued responses for later PSNs. */
void responses_queue_read(struct qp *qp, const struct packet *request);
void responses_queue_empty_read(struct qp *qp, uint32_t psn);
void responses_queue_atomic(struct qp *qp, uint32_t psn, uint64_t original);

/* Queue an earlier atomic's result again. Returns false if the result is no longer kept. */
bool responses_repeat_atomic(struct qp *qp, uint32_t psn);

/* Send what is queued. After one stage of a READ this may stop, and wake the QP for the next. */
void responses_transmit(struct qp *qp);

/* Send all stages of what is queued, for as long as the carrier has room. */
void responses_finish(struct qp *qp);

/* Enter the error state, once a NAK with this @syndrome has been sent. */
void responses_end_connection(struct qp *qp, uint8_t syndrome);
