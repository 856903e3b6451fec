/* The RC requester: sends work requests, takes in their responses, and resends after loss. */
#pragma once

#include "transport/qp.h"

/* The QP has reached RTS, with an empty send queue. */
void requester_start(struct qp *qp);

/* Give a request that has just been posted its PSNs. A datagram gets its own here too. */
void requester_add(struct qp *qp, struct send_wqe *wqe);

void requester_transmit(struct qp *qp);

/* Returns false if the response was of no use. */
bool requester_receive(struct qp *qp, const struct packet *packet);
