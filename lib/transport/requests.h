/* Sending the request packets of RC and XRC, as far as the cwnd and the carrier have room. */
#pragma once

#include "transport/qp.h"

enum { REQUESTER_MAX_PSNS_IN_FLIGHT = 4096 };

void requests_transmit(struct qp *qp);

/* Charge the cwnd for what is in flight, after next_psn or unacked_psn has moved. */
void requests_update_cwnd(struct requester *req);

/* How long to wait for a response before retransmitting. */
uint64_t requests_resend_wait_ns(const struct qp *qp);

/* Start the timer that ends that wait, or an RNR wait. */
void requests_start_timer(struct qp *qp, uint64_t wait_ns);
