#include "cm/alternate.h"

#include <assert.h>

#include "cm/timing.h"
#include "wire/bytes.h"

#define LAP_MARK "urcm primary"
#define FIRST_WAIT_NS (32 * NS_PER_MS)
#define LONGEST_WAIT_NS (512 * NS_PER_MS)

enum { MAX_SENDS = 7 /* which take two seconds */, NUMBER_SIZE = 4 };

/* The private data of our LAPs. "Local" means the sender. */
struct lap_data {
	char mark[16];
	union ibv_gid local, remote;
};

/* Paths */

static bool is_set(const struct path *path)
{
	return !gid_is_any(&path->local) || !gid_is_any(&path->remote);
}

bool alternate_is_peer(const struct cm_conn *conn, const struct path *from)
{
	const struct cm_alternate *alt = &conn->alternate;

	return path_same_peer(&conn->path, from) ||
	       (alt->is_loaded && path_same_peer(&alt->loaded, from)) ||
	       (is_set(&alt->proposed) && path_same_peer(&alt->proposed, from));
}

/* The path to the same peer between two other addresses. */
static struct path path_between(const struct cm_conn *conn, const union ibv_gid *local,
				const union ibv_gid *remote)
{
	const struct cm_alternate *alt = &conn->alternate;
	struct path path = conn->path;

	path.local = *local;
	path.remote = *remote;
	if (alt->is_loaded && path_same_ends(&path, &alt->loaded))
		return alt->loaded;
	if (!path_same_ends(&path, &conn->path))
		path.scope = 0;
	return path;
}

struct path cm_alternate_of(const struct path *primary, const struct mad *received)
{
	const struct mad_path *theirs = &received->alternate;

	return (struct path){ .local = theirs->remote_gid,
			      .remote = theirs->local_gid,
			      .flow_label = theirs->flow_label,
			      .peer = primary->peer,
			      .traffic_class = theirs->traffic_class,
			      .hop_limit = theirs->hop_limit };
}

struct mad_path cm_describe_path(const struct path *path, unsigned ack_timeout)
{
	return (struct mad_path){ .local_gid = path->local,
				  .remote_gid = path->remote,
				  .local_lid = LID_PERMISSIVE,
				  .remote_lid = LID_PERMISSIVE,
				  .flow_label = path->flow_label,
				  .traffic_class = path->traffic_class,
				  .hop_limit = path->hop_limit,
				  .ack_timeout = ack_timeout };
}

/* The path in a message that the owner has supplied. */
static struct path own_path(const struct cm_conn *conn, const struct mad *mad)
{
	struct path path =
		path_between(conn, &mad->alternate.local_gid, &mad->alternate.remote_gid);

	path.hop_limit = mad->alternate.hop_limit;
	return path;
}

/* A path that has been in use is not checked again, so that it can be armed while it is down. */
static enum apr_status check(struct cm_conn *conn, struct path *path)
{
	const struct cm_alternate *alt = &conn->alternate;

	if (path_same_ends(path, &conn->path))
		*path = conn->path;
	else if (alt->is_loaded && path_same_ends(path, &alt->loaded))
		*path = alt->loaded;
	else
		return conn->cm->ops->check_path(conn, path);
	return APR_SUCCESS;
}

static bool load(struct cm_conn *conn, struct path primary, struct path alternate,
		 bool is_peer_ready)
{
	if (!conn->cm->ops->load_paths(conn, &primary, &alternate, is_peer_ready))
		return false;
	cm_set_path(conn, &primary);
	conn->alternate.loaded = alternate;
	conn->alternate.is_loaded = true;
	return true;
}

void alternate_send(struct cm_conn *conn, const uint8_t mad[MAD_SIZE])
{
	conn->cm->ops->send(conn->cm, &conn->path, mad);
	if (conn->alternate.is_loaded && conn->path.peer == PEER_OTHER_HOST)
		conn->cm->ops->send(conn->cm, &conn->alternate.loaded, mad);
}

/* Our own LAP */

static bool is_awaiting_apr(const struct cm_conn *conn)
{
	return timer_is_running(&conn->alternate.timer);
}

static uint64_t own_transaction(const struct cm_conn *conn)
{
	return (uint64_t)MAD_LAP << 32 | conn->alternate.own_number;
}

static void transmit_lap(struct cm_conn *conn)
{
	struct cm_alternate *alt = &conn->alternate;
	struct lap_data data = { LAP_MARK, conn->path.local, conn->path.remote };
	struct mad lap = { .attribute = MAD_LAP,
			   .transaction = own_transaction(conn),
			   .local_id = conn->local.id,
			   .remote_id = conn->remote.id,
			   .qpn = conn->remote.qpn,
			   .remote_cm_timeout = CM_RESPONSE_TIMEOUT,
			   .alternate = cm_describe_path(&alt->proposed, conn->ack_timeout) };
	uint8_t bytes[MAD_SIZE];

	memcpy(lap.private_data, &data, sizeof(data));
	mad_encode(&lap, bytes);
	if (alt->is_proving)
		conn->cm->ops->send(conn->cm, &alt->proposed, bytes);
	else
		alternate_send(conn, bytes);
	timer_start(conn->cm->timers, &alt->timer,
		    MIN(FIRST_WAIT_NS << alt->sends, LONGEST_WAIT_NS));
	alt->sends = MIN(alt->sends + 1, MAX_SENDS);
}

/* A peer that has loaded a path is known to answer LAPs, so we ask it until the connection ends. */
static void timer_fired(struct timer *timer)
{
	struct cm_conn *conn = container_of(timer, struct cm_conn, alternate.timer);

	assert(conn->state == CM_ESTABLISHED);
	if (conn->alternate.sends < MAX_SENDS || conn->alternate.is_loaded) {
		conn->repeats++;
		transmit_lap(conn);
	} else {
		conn->cm->ops->path_refused(conn, NULL);
	}
}

/* The connector's numbers are odd and the acceptor's even, so two LAPs never tie. */
static void propose(struct cm_conn *conn, struct path path, bool is_proving)
{
	struct cm_alternate *alt = &conn->alternate;
	uint32_t next = alt->highest_number + 1;

	alt->own_number = alt->highest_number = next + (next % 2 != conn->is_connector);
	alt->proposed = path;
	alt->is_proving = is_proving;
	alt->sends = 0;
	alt->timer.fire = timer_fired;
	transmit_lap(conn);
}

void cm_send_lap(struct cm_conn *conn, struct mad *mad)
{
	propose(conn, own_path(conn, mad), false);
}

void cm_follow_migration(struct cm_conn *conn, struct mad *mad)
{
	struct path old = conn->path, new = own_path(conn, mad);

	cm_set_path(conn, &new);
	conn->alternate.loaded = old;
	conn->alternate.is_loaded = true;
	propose(conn, old, false);
}

static bool follow_suggestion(struct cm_conn *conn, const struct mad *apr)
{
	struct path path = conn->alternate.proposed;

	if (!gid_is_any(&path.remote) || apr->status != APR_INVALID_GID ||
	    apr->ari_length != sizeof(path.remote))
		return false;
	memcpy(&path.remote, apr->ari, sizeof(path.remote));
	if (gid_is_any(&path.remote) || conn->cm->ops->check_path(conn, &path))
		return false;
	propose(conn, path, true);
	return true;
}

void cm_record_apr(struct cm_conn *conn, struct mad *mad)
{
	struct cm_alternate *alt = &conn->alternate;

	if (!is_awaiting_apr(conn) || mad->transaction != own_transaction(conn))
		return;
	timer_stop(conn->cm->timers, &alt->timer);
	if (mad->status == APR_SUCCESS && !gid_is_any(&alt->proposed.remote)) {
		alt->loaded_number = alt->own_number;
		load(conn, conn->path, alt->proposed, true);
	} else if (mad->status == APR_REJECTED && mad->ari_length == NUMBER_SIZE) {
		alt->highest_number = MAX(alt->highest_number, get_be(mad->ari, NUMBER_SIZE));
		propose(conn, alt->proposed, alt->is_proving);
	} else if (!follow_suggestion(conn, mad)) {
		conn->cm->ops->path_refused(conn, mad);
	}
}

/* The peer's LAP */

static enum apr_status suggest(struct cm_conn *conn, struct path *path, struct mad *apr)
{
	enum apr_status status;

	if (is_awaiting_apr(conn))
		return APR_REJECTED;
	/* A peer that asks has missed our APR for the path that we have, so offer that path. */
	if (conn->alternate.is_loaded) {
		propose(conn, conn->alternate.loaded, false);
		return APR_REJECTED;
	}
	status = conn->cm->ops->check_path(conn, path);
	if (status)
		return status;
	conn->alternate.proposed = *path;
	apr->ari_length = sizeof(path->local);
	memcpy(apr->ari, &path->local, sizeof(path->local));
	return APR_INVALID_GID;
}

static enum apr_status take_paths(struct cm_conn *conn, struct path *primary,
				  struct path *alternate)
{
	enum apr_status status =
		path_same_ends(primary, alternate) ? APR_IS_CURRENT : check(conn, alternate);

	if (!status)
		status = gid_is_any(&primary->local) ? APR_REJECTED : check(conn, primary);
	if (status)
		return status;
	if (!load(conn, *primary, *alternate, true))
		return APR_REJECTED;
	timer_stop(conn->cm->timers, &conn->alternate.timer);
	return APR_SUCCESS;
}

/* The LAP is probably a late copy. If not, its sender has missed one of ours. */
static enum apr_status ask_for_higher_number(const struct cm_conn *conn, struct mad *apr)
{
	apr->ari_length = NUMBER_SIZE;
	put_be(apr->ari, NUMBER_SIZE, conn->alternate.highest_number);
	return APR_REJECTED;
}

void cm_answer_lap(struct cm_conn *conn, struct mad *mad)
{
	struct cm_alternate *alt = &conn->alternate;
	struct path primary = conn->path, alternate = cm_alternate_of(&conn->path, mad);
	struct mad apr = { .attribute = MAD_APR,
			   .transaction = mad->transaction,
			   .local_id = conn->local.id,
			   .remote_id = conn->remote.id };
	/* Another CM's LAP has no number, and counts as the newest. */
	uint32_t number = alt->highest_number + 1;
	uint8_t bytes[MAD_SIZE];
	struct lap_data data;

	memcpy(&data, mad->private_data, sizeof(data));
	if (memcmp(data.mark, LAP_MARK, sizeof(LAP_MARK)) == 0) {
		number = mad->transaction;
		primary = path_between(conn, &data.remote, &data.local);
	}
	/* If two LAPs cross and ours wins, the peer will give up its own when ours arrives. */
	if (number < alt->highest_number && is_awaiting_apr(conn))
		return;
	alt->highest_number = MAX(alt->highest_number, number);
	if (number != alt->highest_number)
		apr.status = ask_for_higher_number(conn, &apr);
	else if (mad->qpn != conn->local.qpn)
		apr.status = APR_INVALID_QPN;
	else if (gid_is_any(&alternate.local))
		apr.status = suggest(conn, &alternate, &apr);
	else if (!alt->is_loaded || number != alt->loaded_number)
		apr.status = take_paths(conn, &primary, &alternate);
	if (apr.status == APR_SUCCESS)
		alt->loaded_number = number;
	mad_encode(&apr, bytes);
	alternate_send(conn, bytes);
}

/* The connection's life */

void alternate_record_req(struct cm_conn *conn, const struct mad *req, bool is_ours)
{
	if (mad_has_alternate(req))
		conn->alternate.proposed =
			is_ours ? own_path(conn, req) : cm_alternate_of(&conn->path, req);
}

/*
 * A REP does not tell the connector whether the REQ's alternate path was taken: Linux says
 * "failover accepted" in every REP, and never migrates on RoCE. So the connector repeats the path
 * in a LAP.
 */
void alternate_start(struct cm_conn *conn)
{
	struct path path = conn->alternate.proposed;

	if (!is_set(&path))
		return;
	if (conn->is_connector)
		propose(conn, path, false);
	else if (!check(conn, &path))
		load(conn, conn->path, path, false);
}

void alternate_stop(struct cm_conn *conn)
{
	timer_stop(conn->cm->timers, &conn->alternate.timer);
}
