/*
 * The actions of the state table: composing messages, and recording what received ones say.
 * Each is given the input's message, or NULL if the input has none.
 */
#pragma once

#include "cm/cm.h"

typedef void cm_action(struct cm_conn *conn, struct mad *mad);

/* These complete and send the message that the owner supplied. */
cm_action cm_send_req, cm_send_rep, cm_send_rej, cm_send_sidr_req, cm_send_sidr_rep;

/* These compose a message and send it. */
cm_action cm_send_mra, cm_send_rtu, cm_send_dreq, cm_send_final_dreq, cm_send_drep, cm_send_refusal,
	cm_send_cancel_rej;
cm_action cm_answer_dreq, cm_resend;

cm_action cm_record_req, cm_record_mra, cm_record_rep, cm_record_dreq, cm_record_sidr_req;

/* Change the primary path. */
void cm_set_path(struct cm_conn *conn, const struct path *path);

/* The key under which a peer's communication id or QP number is recorded. */
static inline uint64_t cm_remote_key(uint64_t guid, uint32_t number)
{
	return guid + number;
}
