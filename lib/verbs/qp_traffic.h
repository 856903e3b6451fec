/* Joins a QP's transport to the fabric, to its CQs and to its context's events. */
#pragma once

#include "verbs/objects.h"

/* Fill in all that qp_init() needs, from the first handle. */
void qp_attach(struct soft_qp *qp, struct fabric_shard *shard);

/* qp_receive(), under the QP's shard's lock. */
bool qp_deliver(struct soft_qp *qp, const struct packet *packet, const struct path *from);

/*
 * ACKs may wait in a link until the program polls. Receive them before a call whose result depends
 * on how many requests are outstanding.
 */
void qp_take_answers(struct soft_qp *qp);
