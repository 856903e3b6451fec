#include "cm_sim.h"

#include "harness.h"

struct cm_sim sim;
struct cm_conn *const conn = &sim.conns[0];

static void send_mad(struct cm *cm, const struct path *to, const uint8_t mad[MAD_SIZE])
{
	ck_assert_int_lt(sim.sent_count, COUNT(sim.sent));
	sim.sent_ns[sim.sent_count] = sim_now_ns;
	sim.sent_to[sim.sent_count] = *to;
	ck_assert(mad_decode(&sim.sent[sim.sent_count++], mad));
}

static enum cm_admission admit(struct cm *cm, const struct mad *request, const struct path *from,
			       struct cm_conn **new)
{
	if (sim.verdict == CM_ADMITTED) {
		*new = &sim.conns[conn->cm != NULL];
		ck_assert_int_eq(cm_open(cm, *new, from), 0);
	}
	return sim.verdict;
}

static void report(struct cm_conn *reporter, enum cm_event event, const struct mad *cause)
{
	sim.event = event;
	sim.event_count++;
	sim.status = cause ? cause->status : 0;
}

static void trace(const struct cm_conn *traced, enum cm_state old, enum cm_input input,
		  const struct mad *mad)
{
	ck_assert_ptr_nonnull(cm_state_name(traced->state));
	ck_assert_ptr_nonnull(cm_input_name(input));
}

static enum apr_status check_path(struct cm_conn *checked, struct path *path)
{
	if (gid_is_any(&path->local))
		path->local = cm_sim_path(1).local;
	return sim.path_verdict;
}

static bool load_paths(struct cm_conn *loading, const struct path *primary,
		       const struct path *alternate, bool is_peer_ready)
{
	sim.primary = *primary;
	sim.alternate = *alternate;
	sim.is_peer_ready = is_peer_ready;
	sim.loads++;
	return true;
}

static void path_refused(struct cm_conn *refused, const struct mad *apr)
{
	sim.refusals++;
	sim.status = apr ? apr->status : 0;
}

struct path cm_sim_path(uint8_t network)
{
	return (struct path){ .local.raw = { 0xfd, network, [15] = 1 },
			      .remote.raw = { 0xfd, network, [15] = 2 },
			      .peer = sim.peer.peer };
}

struct mad_path cm_sim_peers_path(uint8_t network)
{
	struct path path = cm_sim_path(network);

	path_reverse(&path, 0);
	return cm_describe_path(&path, 19);
}

void cm_sim_forget(void)
{
	sim.sent_count = sim.event_count = sim.status = sim.loads = sim.refusals = 0;
	sim.event = CM_EVENT_NONE;
}

/* As Linux 6.1 fills it in. */
static struct mad request(void)
{
	return (struct mad){ MAD_REQ, .local_cm_timeout = 20, .remote_cm_timeout = 20,
			     .max_cm_retries = 15, .ack_timeout = 19 };
}

struct mad cm_sim_message(enum cm_input input)
{
	const struct mad messages[] = {
		[CM_RX_REQ] = request(),
		[CM_RX_MRA_REQ] = { MAD_MRA, .subject = MAD_ABOUT_REQ, .service_timeout = 24 },
		[CM_RX_MRA_REP] = { MAD_MRA, .subject = MAD_ABOUT_REP, .service_timeout = 24 },
		[CM_RX_REJ] = { MAD_REJ, .status = REJ_CONSUMER },
		[CM_RX_REJ_STALE] = { MAD_REJ, .status = REJ_STALE_CONNECTION },
		[CM_RX_REP] = { MAD_REP, .ack_delay = 15 },
		[CM_RX_RTU] = { MAD_RTU },
		[CM_RX_DREQ] = { MAD_DREQ },
		[CM_RX_DREP] = { MAD_DREP },
		[CM_RX_SIDR_REQ] = { MAD_SIDR_REQ },
		[CM_RX_SIDR_REP] = { MAD_SIDR_REP },
		[CM_RX_LAP] = { MAD_LAP, .alternate = cm_sim_peers_path(1) },
		[CM_RX_APR] = { MAD_APR },
	};
	struct mad mad = messages[input];

	mad.transaction = 0x7000 + input;
	mad.local_id = PEER_ID;
	mad.remote_id = conn->local.id;
	mad.guid = PEER_GUID;
	mad.qpn = input == CM_RX_DREQ || input == CM_RX_LAP ? OUR_QPN : PEER_QPN;
	if (mad.attribute == MAD_REJ && conn->remote.id)
		mad.subject = MAD_ABOUT_OTHER;
	return mad;
}

bool cm_sim_deliver(struct mad mad)
{
	uint8_t bytes[MAD_SIZE];

	mad_encode(&mad, bytes);
	return cm_receive(&sim.cm, bytes, &sim.peer);
}

int cm_sim_input(enum cm_input input)
{
	enum cm_state before = conn->state;
	struct mad mad = request();

	if (input < CM_TIMEOUT) {
		cm_sim_deliver(cm_sim_message(input));
	} else if (input == CM_TIMEOUT) {
		while (conn->state == before && sim_fire_next(TIMER_NEVER))
			continue;
	} else {
		mad.qpn = OUR_QPN;
		mad.status = input == CM_REJECT ? REJ_CONSUMER : 0;
		if (input == CM_LOAD_PATH || input == CM_MIGRATE)
			mad.alternate = cm_describe_path((struct path[]){ cm_sim_path(1) }, 19);
		return cm_call(conn, input, &mad);
	}
	return 0;
}

void cm_sim_reach(enum cm_state state)
{
	static const struct cm_ops ops = { send_mad,   admit,	   report,	trace,
					   check_path, load_paths, path_refused };
	static const struct {
		int count;
		enum cm_input inputs[5];
	} ways[CM_STATE_COUNT] = {
		[CM_REQ_SENT] = { 1, { CM_CONNECT } },
		[CM_MRA_REQ_RCVD] = { 2, { CM_CONNECT, CM_RX_MRA_REQ } },
		[CM_REP_RCVD] = { 2, { CM_CONNECT, CM_RX_REP } },
		[CM_ESTABLISHED] = { 3, { CM_CONNECT, CM_RX_REP, CM_ESTABLISH } },
		[CM_DREQ_SENT] = { 4, { CM_CONNECT, CM_RX_REP, CM_ESTABLISH, CM_DISCONNECT } },
		[CM_REQ_RCVD] = { 1, { CM_RX_REQ } },
		[CM_REP_SENT] = { 2, { CM_RX_REQ, CM_ACCEPT } },
		[CM_MRA_REP_RCVD] = { 3, { CM_RX_REQ, CM_ACCEPT, CM_RX_MRA_REP } },
		[CM_DREQ_RCVD] = { 4, { CM_RX_REQ, CM_ACCEPT, CM_RX_RTU, CM_RX_DREQ } },
		[CM_TIMEWAIT] = { 5,
				  { CM_RX_REQ, CM_ACCEPT, CM_RX_RTU, CM_RX_DREQ, CM_DISCONNECT } },
		[CM_SIDR_REQ_SENT] = { 1, { CM_LOOKUP } },
		[CM_SIDR_REQ_RCVD] = { 1, { CM_RX_SIDR_REQ } },
	};

	cm_init(&sim.cm, &ops, &sim_timers, OUR_GUID, 0x00500001);
	sim.peer.peer = sim.is_on_wire ? PEER_OTHER_HOST : 7;
	sim.peer = cm_sim_path(0);
	if (state == CM_IDLE || ways[state].inputs[0] > CM_TIMEOUT)
		ck_assert_int_eq(cm_open(&sim.cm, conn, &sim.peer), 0);
	for (int i = 0; i < ways[state].count; i++)
		ck_assert_int_eq(cm_sim_input(ways[state].inputs[i]), 0);
	ck_assert_int_eq(conn->state, state);
	cm_sim_forget();
}
