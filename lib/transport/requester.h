/* The requester of RC and XRC: sends work requests, takes in responses, and resends after loss. */
#pragma once

#include "transport/qp.h"

/* Start from @psn, on the QP's path as it is now. No request in the send queue has begun. */
void requester_start(struct qp *qp, uint64_t psn);

/* Give a request that has just been posted its PSNs. Those of UC and UD get theirs here too. */
void requester_add(struct qp *qp, struct send_wqe *wqe);

void requester_transmit(struct qp *qp);

/* Returns false if the response was of no use. */
bool requester_receive(struct qp *qp, const struct packet *packet);
