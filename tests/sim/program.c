#include "world.h"

enum { KEEPALIVE_MS = 30000 };

static struct end *end_of(const struct cm_conn *conn)
{
	return container_of(conn, struct end, conn);
}

static void send_mad(struct cm *cm, const struct path *to, const uint8_t mad[MAD_SIZE])
{
	network_send(container_of(cm, struct host, cm), to, true, mad, MAD_SIZE);
}

static void open_end(struct end *end, const struct path *to)
{
	REQUIRE(!cm_open(&end->host->cm, &end->conn, to), "ids are given back");
	cm_set_limits(&end->conn, (struct cm_limits){ .connect_ms = sim_random(8) ? 0 : 500,
						      .keepalive_ms = KEEPALIVE_MS });
	traffic_open(end);
}

static enum cm_admission admit(struct cm *cm, const struct mad *request, const struct path *from,
			       struct cm_conn **conn)
{
	struct host *host = container_of(cm, struct host, cm);

	if (!sim_random(16))
		return sim_random(2) ? CM_NO_LISTENER : CM_REFUSED;
	for (struct end *end = host->ends; end < host->ends + ENDS; end++) {
		if (end->phase == UNUSED) {
			open_end(end, from);
			*conn = &end->conn;
			return CM_ADMITTED;
		}
	}
	return CM_BUSY;
}

#define IN(phase) (1U << (phase))

/* Only the end of the timewait may follow an outcome, so no attempt can have two. */
static void report(struct cm_conn *conn, enum cm_event event, const struct mad *cause)
{
	static const struct {
		unsigned from;
		enum phase to;
	} rules[] = {
		[CM_EVENT_REQUEST] = { IN(UNUSED), REQUESTED },
		[CM_EVENT_REPLY] = { IN(CONNECTING), REPLIED },
		[CM_EVENT_ESTABLISHED] = { IN(ACCEPTED), CONNECTED },
		[CM_EVENT_REJECTED] = { IN(CONNECTING) | IN(REPLIED) | IN(ACCEPTED) | IN(CONNECTED),
					OVER },
		[CM_EVENT_UNANSWERED] = { IN(LOOKING_UP) | IN(CONNECTING) | IN(ACCEPTED), OVER },
		[CM_EVENT_DISCONNECTED] = { IN(ACCEPTED) | IN(CONNECTED), OVER },
		[CM_EVENT_DISCONNECT_UNANSWERED] = { IN(CONNECTED), OVER },
		[CM_EVENT_TIMEWAIT_EXIT] = { IN(OVER) | IN(REQUESTED), GONE },
		[CM_EVENT_SIDR_REPLY] = { IN(LOOKING_UP), OVER },
	};
	struct end *end = end_of(conn);

	narrate("qp %u: event %d in phase %d", end->qp.domain.qpn, event, end->phase);
	REQUIRE(rules[event].from & IN(end->phase), "events come in a legal order");
	end->phase = conn->state == CM_SIDR_REQ_RCVD ? ASKED : rules[event].to;
	tally.events[event]++;
}

static void trace(const struct cm_conn *conn, enum cm_state old, enum cm_input input,
		  const struct mad *mad)
{
	narrate("qp %u: %s -> %s on %s, with qp %u", end_of(conn)->qp.domain.qpn,
		cm_state_name(old), cm_state_name(conn->state), cm_input_name(input),
		conn->remote.qpn);
	tally.states[conn->state]++;
}

void program_boot(struct host *host)
{
	static const struct cm_ops ops = { send_mad,
					   admit,
					   report,
					   trace,
					   failover_check_path,
					   failover_load_paths,
					   failover_path_refused };

	cm_init(&host->cm, &ops, &sim_timers, 1 + sim_random(UINT32_MAX),
		(1 + sim_random(4094)) << COMM_ID_INDEX_BITS | sim_random(1 << COMM_ID_INDEX_BITS));
	for (int i = 0; i < HOSTS * NETWORKS; i++)
		cwnd_init(&host->cwnds[i]);
	for (int i = 0; i < ENDS; i++)
		host->ends[i].host = host;
}

static void close_end(struct end *end, void (*close_conn)(struct cm_conn *conn))
{
	if (end->phase == UNUSED)
		return;
	narrate("qp %u: destroyed", end->qp.domain.qpn);
	close_conn(&end->conn);
	traffic_close(end);
	end->phase = UNUSED;
}

void program_destroy(struct end *end)
{
	close_end(end, cm_close);
}

void program_crash(struct host *host)
{
	for (int i = 0; i < ENDS; i++)
		close_end(&host->ends[i], cm_abandon);
}

/* Half of the starting PSNs are about to wrap. */
static struct mad offer(const struct end *end)
{
	return (struct mad){ .qpn = end->qp.domain.qpn,
			     .starting_psn = PSN_MASK - sim_random(sim_random(2) ? 50 : PSN_MASK),
			     .responder_resources = 4,
			     .initiator_depth = 1 + sim_random(4),
			     .retry_count = 7,
			     .rnr_retry_count = 7,
			     .local_cm_timeout = 20,
			     .remote_cm_timeout = 20,
			     .max_cm_retries = 15,
			     .ack_timeout = 19 };
}

void program_connect(struct end *end, const struct host *to)
{
	struct mad request;

	if (end->phase != UNUSED || to == end->host)
		return;
	open_end(end, (struct path[]){ network_path(end->host, to, sim_random(NETWORKS)) });
	request = offer(end);
	if (sim_random(2))
		request.alternate = failover_other_path(end);
	end->phase = sim_random(8) ? CONNECTING : LOOKING_UP;
	REQUIRE(!cm_call(&end->conn, end->phase == CONNECTING ? CM_CONNECT : CM_LOOKUP, &request),
		"a new id can connect");
}

/* A request that has been withdrawn makes no event, and shows only when the answer fails. */
static void accept_request(struct end *end)
{
	bool is_lookup = end->phase == ASKED;

	if (cm_call(&end->conn, CM_ACCEPT, (struct mad[]){ offer(end) }) || is_lookup) {
		end->phase = OVER;
		return;
	}
	end->phase = ACCEPTED;
	traffic_start(end);
}

void program_answer(struct end *end)
{
	if (end->phase == REQUESTED || end->phase == ASKED) {
		accept_request(end);
	} else if (end->phase == REPLIED) {
		traffic_start(end);
		REQUIRE(!cm_call(&end->conn, CM_ESTABLISH, NULL), "a reply can be confirmed");
		end->phase = CONNECTED;
	} else if (end->phase == ACCEPTED && end->qp.responder.has_seen_request) {
		REQUIRE(!cm_call(&end->conn, CM_NOTIFY, NULL), "data can stand in for the RTU");
	} else if (end->phase >= OVER) {
		program_disconnect(end);
	}
}

void program_reject(struct end *end)
{
	struct mad refusal = { .status = end->phase == ASKED ? SIDR_REJECTED : REJ_CONSUMER };

	if (end->phase != UNUSED && !cm_call(&end->conn, CM_REJECT, &refusal))
		end->phase = OVER;
}

void program_disconnect(struct end *end)
{
	if (end->phase < CONNECTED)
		return;
	traffic_flush(end);
	cm_call(&end->conn, CM_DISCONNECT, NULL);
}
