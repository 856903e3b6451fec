/* What a responder owes its peer: READ data, atomic results, and then one ACK or NAK. */
#pragma once

#include "transport/qp.h"

/* Make room to remember fetches, which most QPs never serve. False if memory is short. */
bool responses_prepare(struct qp *qp);
bool responses_are_full(const struct qp *qp);

/* True once a NAK is owed that will end the connection. */
bool responses_are_final(const struct qp *qp);

void responses_owe_ack(struct qp *qp, uint8_t syndrome, uint32_t psn);

/* These follow responses_prepare(), and take the place of whatever was owed for later PSNs. */
void responses_owe_read(struct qp *qp, const struct packet *request);
void responses_owe_empty_read(struct qp *qp, uint32_t psn);
void responses_owe_atomic(struct qp *qp, uint32_t psn, uint64_t original);

/* Owe an earlier atomic's result again. False if it is forgotten. */
bool responses_repeat_atomic(struct qp *qp, uint32_t psn);

void responses_transmit(struct qp *qp);
