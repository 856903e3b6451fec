/* Finding the connection that a message belongs to, and answering those that have none. */
#include "cm/alternate.h"
#include "cm/keepalive.h"
#include "cm/messages.h"
#include "wire/bytes.h"

struct arrival {
	struct cm *cm;
	struct mad mad;
	const struct path *from;
};

static struct cm_conn *by_local_id_from_anyone(const struct arrival *in)
{
	struct table_node *node = table_find(&in->cm->by_local_id, in->mad.remote_id);

	return node ? container_of(node, struct cm_conn, by_local_id) : NULL;
}

/* The other lookups match only the sender's connections, so one peer cannot end another's. */
static struct cm_conn *by_local_id(const struct arrival *in)
{
	struct cm_conn *conn = by_local_id_from_anyone(in);

	return conn && alternate_is_peer(conn, in->from) ? conn : NULL;
}

static struct cm_conn *by_ids(const struct arrival *in, uint32_t senders_id)
{
	struct cm_conn *conn = by_local_id(in);

	return conn && conn->remote.id == senders_id ? conn : NULL;
}

static struct cm_conn *by_both_ids(const struct arrival *in)
{
	return by_ids(in, in->mad.local_id);
}

/* An answer to a REQ names only our id. It matches until a REP gives us the peer's id. */
static struct cm_conn *by_request(const struct arrival *in)
{
	return by_ids(in, 0);
}

static struct cm_conn *by_remote_id(const struct arrival *in, uint64_t guid)
{
	table_for_key(node, &in->cm->by_remote_id, cm_remote_key(guid, in->mad.local_id)) {
		struct cm_conn *conn = container_of(node, struct cm_conn, by_remote_id);

		if (conn->remote_guid == guid && path_same_peer(&conn->path, in->from))
			return conn;
	}
	return NULL;
}

static struct cm_conn *by_remote_qpn(const struct arrival *in)
{
	table_for_key(node, &in->cm->by_remote_qpn, cm_remote_key(in->mad.guid, in->mad.qpn)) {
		struct cm_conn *conn = container_of(node, struct cm_conn, by_remote_qpn);

		if (conn->remote_guid == in->mad.guid && path_same_peer(&conn->path, in->from))
			return conn;
	}
	return NULL;
}

/* This and each receive_*() return false if the message is dropped. */
static bool deliver(struct arrival *in, struct cm_conn *conn, enum cm_input input)
{
	return conn && !cm_call(conn, input, &in->mad);
}

/* Answer a message that belongs to no connection. Always true. */
static bool answer(const struct arrival *in, struct mad *reply)
{
	uint8_t bytes[MAD_SIZE];

	reply->transaction = in->mad.transaction;
	reply->local_id = in->mad.remote_id;
	reply->remote_id = in->mad.local_id;
	reply->service_id = in->mad.service_id;
	mad_encode(reply, bytes);
	in->cm->ops->send(in->cm, in->from, bytes);
	return true;
}

static bool reject(const struct arrival *in, enum rej_reason reason)
{
	struct mad rej = { .attribute = MAD_REJ,
			   .subject = in->mad.attribute == MAD_REQ ? MAD_ABOUT_REQ : MAD_ABOUT_REP,
			   .status = reason };

	if (reason == REJ_INVALID_GID) {
		rej.ari_length = sizeof(in->from->local);
		memcpy(rej.ari, &in->from->local, rej.ari_length);
	}
	return answer(in, &rej);
}

/* If the peer offers a QP that an older connection uses, reject it and end that connection. */
static bool reject_if_stale(const struct arrival *in)
{
	struct cm_conn *older = by_remote_qpn(in);

	if (!older)
		return false;
	reject(in, REJ_STALE_CONNECTION);
	cm_call(older, CM_DISCONNECT, NULL);
	return true;
}

static bool receive_req(struct arrival *in)
{
	static const enum rej_reason reasons[] = {
		[CM_NO_LISTENER] = REJ_INVALID_SERVICE_ID,
		[CM_BAD_PATH] = REJ_INVALID_GID,
		[CM_BAD_ALTERNATE] = REJ_INVALID_ALTERNATE_GID,
		[CM_BAD_MTU] = REJ_INVALID_MTU,
		[CM_REFUSED] = REJ_CONSUMER,
	};
	struct cm_conn *conn = by_remote_id(in, in->mad.guid);
	enum cm_admission verdict;

	if (conn)
		return deliver(in, conn, CM_RX_REQ);
	if (in->mad.transport == MAD_RD ||
	    (in->mad.transport == MAD_EXTENDED && in->mad.extended_transport != MAD_EXTENDED_XRC))
		return reject(in, REJ_INVALID_TRANSPORT);
	if (reject_if_stale(in))
		return true;
	verdict = in->cm->ops->admit(in->cm, &in->mad, in->from, &conn);
	if (verdict == CM_ADMITTED || verdict == CM_BUSY)
		return deliver(in, conn, CM_RX_REQ);
	return reject(in, verdict < CM_REJECTED_FOR ? reasons[verdict] : verdict - CM_REJECTED_FOR);
}

static bool receive_sidr_req(struct arrival *in)
{
	struct cm_conn *conn = by_remote_id(in, 0);
	enum cm_admission verdict =
		conn ? CM_ADMITTED : in->cm->ops->admit(in->cm, &in->mad, in->from, &conn);
	struct mad refusal = { .attribute = MAD_SIDR_REP,
			       .status = verdict == CM_NO_LISTENER ? SIDR_NO_LISTENER
								   : SIDR_REJECTED };

	return verdict == CM_ADMITTED ? deliver(in, conn, CM_RX_SIDR_REQ) : answer(in, &refusal);
}

static bool receive_rep(struct arrival *in)
{
	struct cm_conn *conn = by_local_id(in);

	if (conn && conn->transport == MAD_EXTENDED)
		in->mad.qpn = in->mad.xrc_qpn;
	if (!conn || (conn->state != CM_REQ_SENT && conn->state != CM_MRA_REQ_RCVD))
		return deliver(in, by_both_ids(in), CM_RX_REP);
	if (by_remote_id(in, in->mad.guid))
		return false;
	return reject_if_stale(in) || deliver(in, conn, CM_RX_REP);
}

static bool receive_mra(struct arrival *in)
{
	if (in->mad.subject == MAD_ABOUT_REQ)
		return deliver(in, by_request(in), CM_RX_MRA_REQ);
	return in->mad.subject == MAD_ABOUT_REP && deliver(in, by_both_ids(in), CM_RX_MRA_REP);
}

static bool receive_rej(struct arrival *in)
{
	struct cm_conn *conn;

	if (in->mad.status == REJ_TIMEOUT)
		conn = by_remote_id(in, get_be(in->mad.ari, sizeof(in->mad.guid)));
	else
		conn = in->mad.subject == MAD_ABOUT_REQ ? by_request(in) : by_both_ids(in);
	return deliver(in, conn,
		       in->mad.status == REJ_STALE_CONNECTION ? CM_RX_REJ_STALE : CM_RX_REJ);
}

/* A probe may come by an alternate path that only the peer has loaded, so any source will do. */
static bool has_probed_connection(const struct arrival *in)
{
	const struct cm_conn *conn = by_local_id_from_anyone(in);

	return conn && conn->remote.id == keepalive_id(in->mad.local_id) &&
	       conn->state != CM_IDLE && conn->state != CM_TIMEWAIT;
}

static bool receive_dreq(struct arrival *in)
{
	struct cm_conn *conn = by_both_ids(in);
	struct mad drep = { .attribute = MAD_DREP };

	if (conn)
		return conn->local.qpn == in->mad.qpn && deliver(in, conn, CM_RX_DREQ);
	if (keepalive_is_probe(&in->mad) && !has_probed_connection(in))
		keepalive_deny(&drep);
	return answer(in, &drep);
}

static bool receive_drep(struct arrival *in)
{
	struct cm_conn *conn = by_both_ids(in);

	if (conn)
		return deliver(in, conn, CM_RX_DREP);
	in->mad.remote_id = keepalive_id(in->mad.remote_id);
	conn = by_both_ids(in);
	if (!conn || conn->state != CM_ESTABLISHED)
		return false;
	if (keepalive_is_denial(&in->mad))
		cm_peer_died(conn);
	else
		keepalive_start(conn);
	return true;
}

/* Communication id 0 stands for a peer that has not answered yet, so no peer may choose it. */
bool cm_receive(struct cm *cm, const uint8_t bytes[MAD_SIZE], const struct path *from)
{
	struct arrival in = { .cm = cm, .from = from };

	if (!mad_decode(&in.mad, bytes))
		return false;
	switch (in.mad.attribute) {
	case MAD_REQ:
		return in.mad.local_id && receive_req(&in);
	case MAD_MRA:
		return receive_mra(&in);
	case MAD_REJ:
		return receive_rej(&in);
	case MAD_REP:
		return in.mad.local_id && receive_rep(&in);
	case MAD_RTU:
		return deliver(&in, by_both_ids(&in), CM_RX_RTU);
	case MAD_DREQ:
		return receive_dreq(&in);
	case MAD_DREP:
		return receive_drep(&in);
	case MAD_SIDR_REQ:
		return receive_sidr_req(&in);
	case MAD_SIDR_REP:
		return deliver(&in, by_local_id(&in), CM_RX_SIDR_REP);
	case MAD_LAP:
		return deliver(&in, by_both_ids(&in), CM_RX_LAP);
	case MAD_APR:
		return deliver(&in, by_both_ids(&in), CM_RX_APR);
	}
	return false;
}
