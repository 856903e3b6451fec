#include "cm/messages.h"

#include <assert.h>

#include "cm/alternate.h"
#include "cm/timing.h"
#include "wire/bytes.h"

void cm_resend(struct cm_conn *conn, struct mad *mad)
{
	alternate_send(conn, conn->sent);
}

static void transmit(struct cm_conn *conn, enum mad_attribute attribute, struct mad *mad)
{
	mad->attribute = attribute;
	mad->transaction = conn->transaction;
	mad->local_id = conn->local.id;
	mad->remote_id = conn->remote.id;
	mad->guid = conn->cm->guid;
	mad_encode(mad, conn->sent);
	if (!conn->is_preview)
		cm_resend(conn, NULL);
}

/* Send a message that starts a new transaction. */
static void initiate(struct cm_conn *conn, enum mad_attribute attribute, struct mad *mad)
{
	conn->transaction = (uint64_t)attribute << 32 | conn->local.id;
	transmit(conn, attribute, mad);
}

static void record_endpoint(struct cm_endpoint *endpoint, const struct mad *mad)
{
	*endpoint = (struct cm_endpoint){ .id = mad->local_id,
					  .qpn = mad->qpn,
					  .starting_psn = mad->starting_psn,
					  .responder_resources = mad->responder_resources,
					  .initiator_depth = mad->initiator_depth,
					  .rnr_retry_count = mad->rnr_retry_count };
}

/* Record the parameters that the REQ sets for both sides. */
static void record_parameters(struct cm_conn *conn, const struct mad *req)
{
	conn->service_id = req->service_id;
	conn->transport = req->transport;
	conn->mtu = req->mtu;
	conn->retry_count = req->retry_count;
	conn->ack_timeout = req->ack_timeout;
	conn->max_retries = req->max_cm_retries;
}

/* Index the connection by the peer's id and QP number, to detect duplicates and stale QPs. */
static void record_remote(struct cm_conn *conn, const struct mad *mad)
{
	struct cm *cm = conn->cm;

	assert(!conn->by_remote_id.is_linked && !conn->by_remote_qpn.is_linked);
	record_endpoint(&conn->remote, mad);
	conn->remote_guid = mad->guid;
	table_insert(&cm->by_remote_id, &conn->by_remote_id,
		     cm_remote_key(mad->guid, mad->local_id));
	if (mad->attribute != MAD_SIDR_REQ)
		table_insert(&cm->by_remote_qpn, &conn->by_remote_qpn,
			     cm_remote_key(mad->guid, mad->qpn));

	/* Our rd_atomic depths mirror the peer's, unless the program sets them in its accept. */
	conn->local.responder_resources = mad->initiator_depth;
	conn->local.initiator_depth = mad->responder_resources;
}

/* The owner gives the path's round trip as ack_timeout; the delay of our QP is added here. */
void cm_send_req(struct cm_conn *conn, struct mad *mad)
{
	unsigned round_trip = mad->ack_timeout;

	record_parameters(conn, mad);
	conn->interval_ns = 2 * cm_time_ns(round_trip - 1) + cm_time_ns(mad->remote_cm_timeout);
	mad->ack_timeout = cm_ack_timeout(round_trip, OUR_ACK_DELAY);
	conn->is_connector = true;
	alternate_record_req(conn, mad, true);
	initiate(conn, MAD_REQ, mad);
	record_endpoint(&conn->local, mad);
}

void cm_record_req(struct cm_conn *conn, struct mad *mad)
{
	record_parameters(conn, mad);
	record_remote(conn, mad);
	alternate_record_req(conn, mad, false);
	conn->is_xrc_target = mad->transport == MAD_EXTENDED;
	conn->transaction = mad->transaction;
	conn->interval_ns = cm_time_ns(mad->local_cm_timeout);
}

void cm_record_mra(struct cm_conn *conn, struct mad *mad)
{
	conn->service_timeout = mad->service_timeout;
}

void cm_send_rep(struct cm_conn *conn, struct mad *mad)
{
	mad->ack_delay = OUR_ACK_DELAY;
	mad->local_id = conn->local.id;
	record_endpoint(&conn->local, mad);
	if (conn->is_xrc_target) {
		mad->xrc_qpn = mad->qpn;
		mad->qpn = 0;
	}
	transmit(conn, MAD_REP, mad);
}

void cm_record_rep(struct cm_conn *conn, struct mad *mad)
{
	record_remote(conn, mad);
	conn->ack_timeout = cm_ack_timeout(conn->ack_timeout, mad->ack_delay);
}

static enum mad_subject awaiting_our_answer(const struct cm_conn *conn)
{
	if (conn->state == CM_REQ_RCVD)
		return MAD_ABOUT_REQ;
	return conn->state == CM_REP_RCVD ? MAD_ABOUT_REP : MAD_ABOUT_OTHER;
}

void cm_send_mra(struct cm_conn *conn, struct mad *mad)
{
	transmit(conn, MAD_MRA,
		 &(struct mad){ .subject = awaiting_our_answer(conn),
				.service_timeout = CM_MRA_SERVICE_TIMEOUT });
}

void cm_send_rej(struct cm_conn *conn, struct mad *mad)
{
	mad->subject = awaiting_our_answer(conn);
	transmit(conn, MAD_REJ, mad);
}

void cm_send_refusal(struct cm_conn *conn, struct mad *mad)
{
	if (conn->state == CM_SIDR_REQ_RCVD)
		cm_send_sidr_rep(conn, &(struct mad){ .status = SIDR_REJECTED });
	else
		cm_send_rej(conn, &(struct mad){ .status = REJ_CONSUMER });
}

/* We do not know the acceptor's id yet, so it finds the connection by our GUID and our id. */
void cm_send_cancel_rej(struct cm_conn *conn, struct mad *mad)
{
	struct mad rej = { .status = REJ_TIMEOUT, .ari_length = sizeof(conn->cm->guid) };

	put_be(rej.ari, rej.ari_length, conn->cm->guid);
	cm_send_rej(conn, &rej);
}

void cm_send_rtu(struct cm_conn *conn, struct mad *mad)
{
	transmit(conn, MAD_RTU, &(struct mad){ 0 });
}

void cm_send_dreq(struct cm_conn *conn, struct mad *mad)
{
	initiate(conn, MAD_DREQ, &(struct mad){ .qpn = conn->remote.qpn });
}

/* An XRC target sends no DREQ: its QP may have other users, and outlive this connection. */
void cm_send_final_dreq(struct cm_conn *conn, struct mad *mad)
{
	if (!conn->is_xrc_target)
		cm_send_dreq(conn, mad);
}

void cm_record_dreq(struct cm_conn *conn, struct mad *mad)
{
	conn->transaction = mad->transaction;
}

void cm_send_drep(struct cm_conn *conn, struct mad *mad)
{
	transmit(conn, MAD_DREP, &(struct mad){ 0 });
}

void cm_answer_dreq(struct cm_conn *conn, struct mad *mad)
{
	cm_record_dreq(conn, mad);
	cm_send_drep(conn, NULL);
}

void cm_send_sidr_req(struct cm_conn *conn, struct mad *mad)
{
	conn->service_id = mad->service_id;
	conn->interval_ns = cm_time_ns(mad->remote_cm_timeout);
	conn->max_retries = mad->max_cm_retries;
	initiate(conn, MAD_SIDR_REQ, mad);
}

void cm_record_sidr_req(struct cm_conn *conn, struct mad *mad)
{
	record_remote(conn, mad);
	conn->service_id = mad->service_id;
	conn->transaction = mad->transaction;
}

void cm_send_sidr_rep(struct cm_conn *conn, struct mad *mad)
{
	mad->service_id = conn->service_id;
	transmit(conn, MAD_SIDR_REP, mad);
}
