/*
 * A connection's alternate path: agreeing on one with LAP and APR, and arming it again after each
 * migration. Either end may send a LAP.
 *
 * We add three things to the protocol:
 * - Our LAP also states the primary path, in its private data. A peer whose QP has missed a
 *   migration therefore catches up, even if the new path has failed too.
 * - LAPs are numbered. When two cross, or an old one arrives late, the higher number wins.
 * - A LAP without a remote GID asks the peer to suggest one, which it does in an APR with the
 *   status "invalid GID". The LAP for that path travels on the path itself, to prove that it works.
 */
#pragma once

#include "cm/messages.h"

cm_action cm_send_lap, cm_answer_lap, cm_record_apr, cm_follow_migration;

/* Remember the alternate path of a REQ, if it has one. @is_ours says that we sent the REQ. */
void alternate_record_req(struct cm_conn *conn, const struct mad *req, bool is_ours);

/* Call when the connection becomes established, and when it enters any other state. */
void alternate_start(struct cm_conn *conn);
void alternate_stop(struct cm_conn *conn);

/* Send a MAD on the primary path, and on a loaded alternate too, since either may be down. */
void alternate_send(struct cm_conn *conn, const uint8_t mad[MAD_SIZE]);

/* Whether a message from @from can be the peer's, by any of the connection's paths. */
bool alternate_is_peer(const struct cm_conn *conn, const struct path *from);
