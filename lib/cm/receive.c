/* Finding the connection that a message belongs to, and answering those that have none. */
#include "cm/alternate.h"
#include "cm/keepalive.h"
#include "cm/messages.h"
#include "wire/bytes.h"

struct arrival {
	struct cm *cm;
	struct mad mad;
	const struct path *from;
	bool is_dropped;
};

/* Each lookup matches only the sender's connections, so one peer cannot end another's. */
static struct cm_conn *by_local_id(const struct arrival *in)
{
	struct table_node *node = table_find(&in->cm->by_local_id, in->mad.remote_id);
	struct cm_conn *conn = node ? container_of(node, struct cm_conn, by_local_id) : NULL;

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

static void deliver(struct arrival *in, struct cm_conn *conn, enum cm_input input)
{
	in->is_dropped = !conn || cm_call(conn, input, &in->mad);
}

static void reject(const struct arrival *in, enum rej_reason reason)
{
	struct mad rej = { .attribute = MAD_REJ,
			   .subject = in->mad.attribute == MAD_REQ ? MAD_ABOUT_REQ : MAD_ABOUT_REP,
			   .status = reason };

	if (reason == REJ_INVALID_GID) {
		rej.ari_length = sizeof(in->from->local);
		memcpy(rej.ari, &in->from->local, rej.ari_length);
	}
	cm_answer(in->cm, &in->mad, &rej, in->from);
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

static void receive_req(struct arrival *in)
{
	static const enum rej_reason reasons[] = {
		[CM_NO_LISTENER] = REJ_INVALID_SERVICE_ID,
		[CM_BAD_PATH] = REJ_INVALID_GID,
		[CM_BAD_ALTERNATE] = REJ_INVALID_ALTERNATE_GID,
		[CM_BAD_MTU] = REJ_INVALID_MTU,
		[CM_REFUSED] = REJ_CONSUMER,
	};
	struct cm_conn *conn = by_remote_id(in, in->mad.guid);
	enum cm_admission verdict = CM_ADMITTED;

	if (!conn) {
		if (in->mad.transport == MAD_RD ||
		    (in->mad.transport == MAD_EXTENDED &&
		     in->mad.extended_transport != MAD_EXTENDED_XRC)) {
			reject(in, REJ_INVALID_TRANSPORT);
			return;
		}
		if (reject_if_stale(in))
			return;
		verdict = in->cm->ops->admit(in->cm, &in->mad, in->from, &conn);
	}
	if (verdict == CM_ADMITTED || verdict == CM_BUSY)
		deliver(in, conn, CM_RX_REQ);
	else
		reject(in,
		       verdict < CM_REJECTED_FOR ? reasons[verdict] : verdict - CM_REJECTED_FOR);
}

static void receive_sidr_req(struct arrival *in)
{
	struct cm_conn *conn = by_remote_id(in, 0);
	enum cm_admission verdict =
		conn ? CM_ADMITTED : in->cm->ops->admit(in->cm, &in->mad, in->from, &conn);
	struct mad refusal = { .attribute = MAD_SIDR_REP,
			       .status = verdict == CM_NO_LISTENER ? SIDR_NO_LISTENER
								   : SIDR_REJECTED };

	if (verdict == CM_ADMITTED)
		deliver(in, conn, CM_RX_SIDR_REQ);
	else
		cm_answer(in->cm, &in->mad, &refusal, in->from);
}

static void receive_rep(struct arrival *in)
{
	struct cm_conn *conn = by_local_id(in);

	if (conn && conn->transport == MAD_EXTENDED)
		in->mad.qpn = in->mad.xrc_qpn;
	if (!conn || (conn->state != CM_REQ_SENT && conn->state != CM_MRA_REQ_RCVD))
		deliver(in, by_both_ids(in), CM_RX_REP);
	else if (by_remote_id(in, in->mad.guid))
		in->is_dropped = true;
	else if (!reject_if_stale(in))
		deliver(in, conn, CM_RX_REP);
}

static void receive_mra(struct arrival *in)
{
	if (in->mad.subject == MAD_ABOUT_REQ)
		deliver(in, by_request(in), CM_RX_MRA_REQ);
	else
		deliver(in, in->mad.subject == MAD_ABOUT_REP ? by_both_ids(in) : NULL,
			CM_RX_MRA_REP);
}

static void receive_rej(struct arrival *in)
{
	struct cm_conn *conn;

	if (in->mad.status == REJ_TIMEOUT)
		conn = by_remote_id(in, get_be(in->mad.ari, sizeof(in->mad.guid)));
	else
		conn = in->mad.subject == MAD_ABOUT_REQ ? by_request(in) : by_both_ids(in);
	deliver(in, conn, in->mad.status == REJ_STALE_CONNECTION ? CM_RX_REJ_STALE : CM_RX_REJ);
}

/* A probe may come by an alternate path that only the peer has loaded, so its source is not
 * checked. */
static bool has_probed_connection(const struct arrival *in)
{
	struct table_node *node = table_find(&in->cm->by_local_id, in->mad.remote_id);
	const struct cm_conn *conn = node ? container_of(node, struct cm_conn, by_local_id) : NULL;

	return conn && conn->remote.id == keepalive_id(in->mad.local_id) &&
	       conn->state != CM_IDLE && conn->state != CM_TIMEWAIT;
}

static void receive_dreq(struct arrival *in)
{
	struct cm_conn *conn = by_both_ids(in);
	struct mad drep = { .attribute = MAD_DREP };

	if (conn) {
		deliver(in, conn->local.qpn == in->mad.qpn ? conn : NULL, CM_RX_DREQ);
		return;
	}
	if (keepalive_is_probe(&in->mad) && !has_probed_connection(in))
		keepalive_deny(&drep);
	cm_answer(in->cm, &in->mad, &drep, in->from);
}

static void receive_drep(struct arrival *in)
{
	struct cm_conn *conn = by_both_ids(in);

	if (conn) {
		deliver(in, conn, CM_RX_DREP);
		return;
	}
	in->mad.remote_id = keepalive_id(in->mad.remote_id);
	conn = by_both_ids(in);
	if (!conn || conn->state != CM_ESTABLISHED)
		in->is_dropped = true;
	else if (keepalive_is_denial(&in->mad))
		cm_peer_died(conn);
	else
		keepalive_start(conn);
}

bool cm_receive(struct cm *cm, const uint8_t bytes[MAD_SIZE], const struct path *from)
{
	struct arrival in = { .cm = cm, .from = from };

	if (!mad_decode(&in.mad, bytes))
		return false;
	switch (in.mad.attribute) {
	case MAD_REQ:
		receive_req(&in);
		break;
	case MAD_MRA:
		receive_mra(&in);
		break;
	case MAD_REJ:
		receive_rej(&in);
		break;
	case MAD_REP:
		receive_rep(&in);
		break;
	case MAD_RTU:
		deliver(&in, by_both_ids(&in), CM_RX_RTU);
		break;
	case MAD_DREQ:
		receive_dreq(&in);
		break;
	case MAD_DREP:
		receive_drep(&in);
		break;
	case MAD_SIDR_REQ:
		receive_sidr_req(&in);
		break;
	case MAD_SIDR_REP:
		deliver(&in, by_local_id(&in), CM_RX_SIDR_REP);
		break;
	case MAD_LAP:
		deliver(&in, by_both_ids(&in), CM_RX_LAP);
		break;
	case MAD_APR:
		deliver(&in, by_both_ids(&in), CM_RX_APR);
		break;
	}
	return !in.is_dropped;
}
