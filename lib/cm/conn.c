/* One connection: its lifetime, its timer, and the dispatcher that alone changes its state. */
#include <assert.h>
#include <errno.h>

#include "cm/alternate.h"
#include "cm/keepalive.h"
#include "cm/timing.h"
#include "cm/transitions.h"

enum { ID_COUNT = 1 << COMM_ID_INDEX_BITS };

static uint64_t now_ns(const struct cm_conn *conn)
{
	return conn->cm->timers->now_ns();
}

static void wait_for_answer(struct cm_conn *conn, uint64_t wait_ns, uint64_t left_ns)
{
	conn->wait_ns = wait_ns;
	timer_start(conn->cm->timers, &conn->timer, MIN(wait_ns, left_ns));
}

static bool has_own_deadline(const struct cm_conn *conn)
{
	return conn->limits.connect_ms &&
	       (conn->state == CM_REQ_SENT || conn->state == CM_MRA_REQ_RCVD ||
		conn->state == CM_SIDR_REQ_SENT);
}

/* We give up when Linux would, but retransmit sooner, so that one loss does not cost seconds. */
static void start_retries(struct cm_conn *conn)
{
	uint64_t total_ns = has_own_deadline(conn) ? conn->limits.connect_ms * NS_PER_MS
						   : (conn->max_retries + 1) * conn->interval_ns;

	conn->give_up_ns = now_ns(conn) + total_ns;
	wait_for_answer(conn, MIN(cm_time_ns(CM_FIRST_RETRY), conn->interval_ns), total_ns);
}

/*
 * After an MRA, each remaining retry counts for the MRA's service timeout, which moves the
 * deadline. Retransmission keeps its pace, because nothing else recovers an RTU or a REJ that is
 * lost after the MRA.
 */
static void extend_deadline(struct cm_conn *conn)
{
	uint64_t now = now_ns(conn);
	uint64_t long_ns = cm_time_ns(conn->service_timeout) + cm_time_ns(conn->ack_timeout);
	uint64_t left =
		conn->give_up_ns > now ? howmany(conn->give_up_ns - now, conn->interval_ns) : 1;

	if (!has_own_deadline(conn))
		conn->give_up_ns = now + left * long_ns;
	wait_for_answer(conn, conn->wait_ns, MAX(conn->give_up_ns, now) - now);
}

static void forget_remote(struct cm_conn *conn)
{
	table_remove(&conn->cm->by_remote_id, &conn->by_remote_id);
	table_remove(&conn->cm->by_remote_qpn, &conn->by_remote_qpn);
}

static void enter(struct cm_conn *conn, enum cm_state state)
{
	conn->state = state;
	timer_stop(conn->cm->timers, &conn->timer);
	alternate_stop(conn);
	switch (state) {
	case CM_REQ_SENT:
	case CM_REP_SENT:
	case CM_DREQ_SENT:
	case CM_SIDR_REQ_SENT:
		start_retries(conn);
		break;
	case CM_MRA_REQ_RCVD:
	case CM_MRA_REP_RCVD:
		extend_deadline(conn);
		break;
	case CM_ESTABLISHED:
		keepalive_start(conn);
		alternate_start(conn);
		break;
	case CM_TIMEWAIT:
		timer_start(conn->cm->timers, &conn->timer, cm_time_ns(conn->ack_timeout));
		forget_remote(conn);
		break;
	case CM_IDLE:
		forget_remote(conn);
		break;
	default:
		break;
	}
}

int cm_call(struct cm_conn *conn, enum cm_input call, struct mad *mad)
{
	enum cm_state old = conn->state;
	const struct cm_transition *transition = &cm_transitions[old][call];

	assert(old < CM_STATE_COUNT && call < CM_INPUT_COUNT);
	if (!transition->is_defined)
		return -EINVAL;
	if (transition->act)
		transition->act(conn, mad);
	if (transition->next != old) {
		enter(conn, transition->next);
		conn->cm->ops->trace(conn, old, call, mad);
	}
	if (transition->event)
		conn->cm->ops->report(conn, transition->event, mad);
	return 0;
}

static void timer_fired(struct timer *timer)
{
	struct cm_conn *conn = container_of(timer, struct cm_conn, timer);
	uint64_t now = now_ns(conn), wait_ns = conn->wait_ns;

	assert(conn->state != CM_IDLE);
	if (conn->state == CM_ESTABLISHED && keepalive_probe(conn))
		return;
	if (conn->state == CM_ESTABLISHED || conn->state == CM_TIMEWAIT ||
	    now >= conn->give_up_ns) {
		cm_call(conn, CM_TIMEOUT, NULL);
		return;
	}
	cm_resend(conn, NULL);
	conn->repeats++;
	if (wait_ns < conn->interval_ns)
		wait_ns = MIN(2 * wait_ns, conn->interval_ns);
	wait_for_answer(conn, wait_ns, conn->give_up_ns - now);
}

void cm_init(struct cm *cm, const struct cm_ops *ops, struct timers *timers, uint64_t guid,
	     uint32_t first_id)
{
	/* A compound literal would put all the buckets on the caller's stack first. */
	memset(cm, 0, sizeof(*cm));
	cm->ops = ops;
	cm->timers = timers;
	cm->guid = guid;
	cm->next_id = first_id;
	for (size_t i = 0; i < CM_PEER_BUCKETS; i++)
		list_init(&cm->by_peer[i]);
}

/* These are lists because a table is slow to remove one of a peer's many connections. */
static struct list *peer_bucket(struct cm *cm, const struct path *path)
{
	uint64_t key = path->peer == PEER_OTHER_HOST ? gid_hash(&path->remote) : path->peer;

	return &cm->by_peer[key % CM_PEER_BUCKETS];
}

static uint32_t unused_id(struct cm *cm)
{
	uint32_t id;

	do {
		id = cm->next_id;
		cm->next_id = id - id % ID_COUNT + (id + 1) % ID_COUNT;
	} while (table_find(&cm->by_local_id, id));
	return id;
}

int cm_open(struct cm *cm, struct cm_conn *conn, const struct path *path)
{
	if (cm->by_local_id.count == ID_COUNT)
		return -ENOSPC;
	*conn = (struct cm_conn){
		.cm = cm, .path = *path, .local.id = unused_id(cm), .timer.fire = timer_fired
	};
	table_insert(&cm->by_local_id, &conn->by_local_id, conn->local.id);
	list_append(peer_bucket(cm, path), &conn->by_peer);
	return 0;
}

void cm_set_limits(struct cm_conn *conn, struct cm_limits limits)
{
	conn->limits = limits;
	keepalive_start(conn);
}

void cm_abandon(struct cm_conn *conn)
{
	assert(conn->cm);
	enter(conn, CM_IDLE);
	table_remove(&conn->cm->by_local_id, &conn->by_local_id);
	list_remove(&conn->by_peer);
	conn->cm = NULL;
}

void cm_close(struct cm_conn *conn)
{
	cm_call(conn, CM_DESTROY, NULL);
	cm_abandon(conn);
}

bool cm_preview_close(const struct cm_conn *conn, uint8_t mad[MAD_SIZE])
{
	enum cm_state state = conn->state == CM_DREQ_SENT ? CM_ESTABLISHED : conn->state;
	const struct cm_transition *closing = &cm_transitions[state][CM_DESTROY];
	struct cm_conn copy = *conn;

	copy.is_preview = true;
	copy.sent[0] = 0;
	if (closing->act)
		closing->act(&copy, NULL);
	memcpy(mad, copy.sent, MAD_SIZE);
	/* Every MAD begins with its version, which is not 0. */
	return mad[0];
}

void cm_set_path(struct cm_conn *conn, const struct path *path)
{
	conn->path = *path;
	list_remove(&conn->by_peer);
	list_append(peer_bucket(conn->cm, path), &conn->by_peer);
}

void cm_redirect(struct cm_conn *conn, uint16_t peer)
{
	struct path path = conn->path;

	if (conn->state != CM_REQ_SENT && conn->state != CM_SIDR_REQ_SENT)
		return;
	path.peer = conn->alternate.proposed.peer = peer;
	cm_set_path(conn, &path);
	cm_resend(conn, NULL);
}

void cm_suppose_rejection(struct cm_conn *conn, enum rej_reason reason)
{
	enum sidr_status status =
		reason == REJ_INVALID_SERVICE_ID ? SIDR_NO_LISTENER : SIDR_REJECTED;

	if (conn->state == CM_SIDR_REQ_SENT)
		cm_call(conn, CM_RX_SIDR_REP,
			&(struct mad){ .attribute = MAD_SIDR_REP, .status = status });
	else
		cm_call(conn, CM_RX_REJ, &(struct mad){ .attribute = MAD_REJ, .status = reason });
}

void cm_nobody_listens(struct cm_conn *conn)
{
	if (conn->state == CM_REQ_SENT || conn->state == CM_SIDR_REQ_SENT)
		cm_suppose_rejection(conn, REJ_INVALID_SERVICE_ID);
}

/* Act on the message that the peer would have sent if it had destroyed its connection. */
void cm_peer_died(struct cm_conn *conn)
{
	switch (conn->state) {
	case CM_ESTABLISHED:
		cm_call(conn, CM_RX_DREQ, &(struct mad){ .attribute = MAD_DREQ });
		break;
	case CM_DREQ_SENT:
		cm_call(conn, CM_RX_DREP, &(struct mad){ .attribute = MAD_DREP });
		break;
	case CM_REQ_RCVD:
		cm_suppose_rejection(conn, REJ_TIMEOUT);
		break;
	default:
		cm_suppose_rejection(conn, REJ_CONSUMER);
		break;
	}
}

/*
 * A peer on this host had a listener, so its death is a refusal. A peer on another host is known to
 * be gone from its closed UDP port, and may never have listened.
 */
void cm_peer_gone(struct cm *cm, const struct path *path)
{
	list_for_each_entry(struct cm_conn, conn, peer_bucket(cm, path), by_peer) {
		if (!path_same_peer(&conn->path, path))
			continue;
		if (path->peer == PEER_OTHER_HOST)
			cm_nobody_listens(conn);
		cm_peer_died(conn);
	}
}
