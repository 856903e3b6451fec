/* The process's one CM, joined to the carriers. */
#include "backend/user/user.h"
#include "base/log.h"
#include "base/random.h"
#include "carrier/backlog.h"

struct manager manager;

static void send_mad(struct cm *cm, const struct path *to, const uint8_t mad[MAD_SIZE])
{
	carrier_send_mad(to, mad);
}

void manager_record_close(struct backend_id *id, const struct path *path)
{
	uint8_t mad[MAD_SIZE];

	if (path->peer == PEER_OTHER_HOST && cm_preview_close(&id->conn, mad))
		udp_port_record_close(&id->close_record, path, mad);
	else
		orphans_forget(&id->close_record);
}

static void trace(const struct cm_conn *conn, enum cm_state old, enum cm_input input,
		  const struct mad *mad)
{
	struct backend_id *id = container_of(conn, struct backend_id, conn);
	unsigned serial = id->serial;

	manager_record_close(id, &conn->path);
	if (conn->state == CM_ESTABLISHED)
		failover_search_soon(id);
	if (mad && (mad->attribute == MAD_REJ || (mad->attribute == MAD_SIDR_REP && mad->status)))
		log_debug("id %u: cm %s -> %s on %s, reason %u: %s", serial, cm_state_name(old),
			  cm_state_name(conn->state), cm_input_name(input), mad->status,
			  mad_status_text(mad));
	else
		log_debug("id %u: cm %s -> %s on %s", serial, cm_state_name(old),
			  cm_state_name(conn->state), cm_input_name(input));
}

void manager_init(void)
{
	list_init(&manager.ids);
	manager.reserve.entries = manager.spare_events;
	manager.reserve.entry_size = sizeof(*manager.spare_events);
}

/* The GUID and the ids are new in each process, so that a restart is not taken for a repeat. */
int manager_start(void)
{
	static const struct cm_ops ops = { .send = send_mad,
					   .admit = admit_request,
					   .report = reports_deliver,
					   .trace = trace,
					   .check_path = failover_check_path,
					   .load_paths = failover_load_paths,
					   .path_refused = failover_path_refused };
	int err = manager.is_started ? 0 : process_start();

	if (err || manager.is_started)
		return err;
	cm_init(&manager.cm, &ops, &control_shard->timers, random_u64(),
		(uint32_t)home_slot << COMM_ID_INDEX_BITS |
			random_u32() % (1 << COMM_ID_INDEX_BITS));
	manager.is_started = true;
	return 0;
}

int manager_expose(const struct path *at)
{
	int err = process_start() ?: udp_port_open(at, udp_cm_port);

	manager.failed_port = udp_cm_port;
	if (err || devices.are_real || udp_cm_port == ROCE_PORT)
		return err;
	manager.failed_port = ROCE_PORT;
	return udp_port_open(at, ROCE_PORT);
}

void manager_reset(void)
{
	timer_stop(&control_shard->timers, &manager.hotplug_timer);
	dispatch_clear();
	listener_cache_clear();
	ids_abandon_all();
	manager.is_started = false;
}

/* Even a process that has made no id may be the one to answer for its host. */
NOINLINE bool manager_receive(const struct packet *packet, const struct path *from)
{
	uint8_t mad[MAD_SIZE];

	/* The CM sends too little to be slowed down. */
	if (packet->transport == TRANSPORT_CNP)
		return true;
	if (!packet_is_mad(packet)) {
		drop_packet(DROP_MALFORMED, from);
		return false;
	}
	/* The payload may be in memory that the peer can still change. */
	memcpy(mad, packet->payload, MAD_SIZE);
	if (!manager_start() && cm_receive(&manager.cm, mad, from))
		return true;
	drop_packet(DROP_UNEXPECTED, from);
	return false;
}

void manager_peer_gone(const struct path *path)
{
	if (manager.is_started)
		cm_peer_gone(&manager.cm, path);
}

void manager_leave(void)
{
	list_for_each_entry(struct backend_id, id, &manager.ids, in_all) {
		struct cm_conn *conn = &id->conn;

		if (conn->cm && conn->path.peer == PEER_OTHER_HOST)
			cm_call(conn, CM_DESTROY, NULL);
	}
}
