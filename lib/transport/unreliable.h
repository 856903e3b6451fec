/* The UC transport: messages as on RC, but unacknowledged. A lost packet loses its message. */
#pragma once

#include "transport/qp.h"

void unreliable_transmit(struct qp *qp);

/* Returns false if the packet was dropped. */
bool unreliable_receive(struct qp *qp, const struct packet *packet);
