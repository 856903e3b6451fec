/* The responder of RC and XRC: checks and executes requests, in the order of their PSNs. */
#pragma once

#include "transport/qp.h"

/* Returns false if the request was dropped or out of sequence. */
bool responder_receive(struct qp *qp, const struct packet *packet);
