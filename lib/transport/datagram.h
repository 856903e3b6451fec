/* The UD transport: one packet to a message, and no acknowledgement. */
#pragma once

#include "transport/qp.h"

void datagram_transmit(struct qp *qp);

/* Returns false if the packet was dropped. */
bool datagram_receive(struct qp *qp, const struct packet *packet, const struct path *from);
