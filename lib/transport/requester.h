/* The requester of RC and XRC: handles responses, and recovers from loss. requests.h sends. */
#pragma once

#include "transport/qp.h"

/* Start sending at @psn, on the QP's current path. No request in the send queue has begun. */
void requester_start(struct qp *qp, uint64_t psn);

/* The QP has migrated: send all that is unacknowledged again, on its new path. */
void requester_change_path(struct qp *qp);

/* Assign PSNs to a request that has just been posted. UC and UD use this too. */
void requester_add(struct qp *qp, struct send_wqe *wqe);

/* Returns false if the response matches no outstanding PSN. */
bool requester_receive(struct qp *qp, const struct packet *packet);
