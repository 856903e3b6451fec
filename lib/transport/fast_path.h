/*
 * The commonest packets, handled in a straight line: a short SEND, WRITE with immediate or READ of
 * one buffer, and its answer, on an RC QP with a lossless carrier and nothing going wrong.
 *
 * These calls have the same effects as the requester and the responder. They stop, with nothing
 * half done, at the first thing that is unusual, and leave it to those.
 */
#pragma once

#include "transport/qp.h"

/* Returns true if there is nothing more to send. */
bool fast_path_transmit(struct qp *qp);

/* Returns true if the packet has been taken. */
bool fast_path_receive(struct qp *qp, const struct packet *packet);
