/*
 * The commonest packets, handled in a straight line: a short SEND, WRITE or READ of one buffer, and
 * its answer, on an RC QP with a lossless carrier and nothing going wrong.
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

/* As qp_post_recv(). Returns true if @wr has been posted. */
bool fast_path_post_recv(struct qp *qp, const struct ibv_recv_wr *wr);

/* The parts of the fast path, for an owner that puts them together itself */

/* The calls below are only for a QP for which this is true. */
bool fast_path_applies(const struct qp *qp);

/* The same, if it has been true since the QP's latest change of state. */
bool fast_path_still_applies(const struct qp *qp);

/* As qp_stage_send() and qp_post_staged(), in RTS. If it returns true, the caller transmits. */
bool fast_path_post(struct qp *qp, const struct ibv_send_wr *wr);

/*
 * Members of the QP's carrier and of its qp_ops. They are passed by value, so that they are
 * compiled into a HOT caller that names them.
 */
struct fast_calls {
	int (*reserve)(struct endpoint *sender, struct outgoing *out);
	void (*commit)(struct endpoint *sender, const struct outgoing *out);
	void (*complete_send)(struct qp *qp, const struct ibv_wc *wc);
	void (*complete_recv)(struct qp *qp, const struct ibv_wc *wc, bool solicited);
};

bool fast_path_transmit_with(struct qp *qp, struct fast_calls calls);

/* This may leave an ACK pending. The next sends that, and returns false if it cannot. */
bool fast_path_receive_with(struct qp *qp, struct fast_calls calls, const struct packet *packet);
bool fast_path_acknowledge_with(struct qp *qp, struct fast_calls calls);
