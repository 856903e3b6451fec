/*
 * Automatic path migration, for connected QPs. A QP is in one of three states:
 *
 *   Migrated  No alternate path is ready. The QP sets MigReq in its packets.
 *   Rearm     An alternate path is loaded. A packet without MigReq shows that the peer has one too.
 *   Armed     The QP migrates when the program asks, when its retries run out, or when a packet
 *             with MigReq arrives on the alternate path. It is then Migrated.
 *
 * Migrating exchanges the two paths, so the old primary path can be armed again as it is.
 */
#pragma once

#include "transport/qp.h"

/* Apply IBV_QP_PATH_MIG_STATE. Going from Armed to Migrated is the request to migrate. */
void migration_set_state(struct qp *qp, enum ibv_mig_state state);

/* Move to the alternate path, in any state, and raise IBV_EVENT_PATH_MIG. */
void migration_migrate(struct qp *qp);

/* Whether the owner must pass on a packet from the wire that is not from the QP's primary path. */
static inline bool migration_is_requested(const struct qp *qp, const struct packet *packet,
					  const struct path *from)
{
	return qp->attr.path_mig_state == IBV_MIG_ARMED && packet->mig_req &&
	       from->peer == PEER_OTHER_HOST && qp->path.peer == PEER_OTHER_HOST;
}

/* For each packet that arrives in Rearm or Armed. Returns false if the packet is to be dropped. */
bool migration_receive(struct qp *qp, const struct packet *packet, const struct path *from);

/*
 * For each timeout of the requester, whose peer has been silent for @silence_ns, or 0 if nothing
 * has been retransmitted yet. The QP's retries last @limit_ns. Returns false to give up.
 */
bool migration_survives_silence(struct qp *qp, uint64_t silence_ns, uint64_t limit_ns);
