/* The process's one CM, joined to the fabric. */
#include "backend/user/user.h"
#include "base/log.h"
#include "base/random.h"
#include "fabric/send.h"

static void send_mad(struct cm *cm, const struct path *to, const uint8_t mad[MAD_SIZE])
{
	fabric_send_mad(manager_of(cm)->fabric, to, mad);
}

void manager_record_close(struct backend_id *id, const struct path *path)
{
	uint8_t mad[MAD_SIZE];

	if (path->peer == PEER_OTHER_HOST && cm_preview_close(&id->conn, mad))
		udp_ports_record_close(id->manager->fabric->cm_ports, &id->close_record, path, mad);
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

void manager_init(struct manager *manager, struct fabric *fabric, const struct device_ops *devices)
{
	manager->devices = devices;
	manager->fabric = manager->ports.fabric = manager->listeners.fabric = fabric;
	manager->runtime = fabric->runtime;
	manager->host = &fabric->host;
	manager->timers = &runtime_main(fabric->runtime)->timers;
	list_init(&manager->ids);
	list_init(&manager->listeners.entries);
	list_init(&manager->undispatched);
	manager->reserve.entries = manager->spare_events;
	manager->reserve.entry_size = sizeof(*manager->spare_events);
}

/* The GUID and the ids are new in each process, so that a restart is not taken for a repeat. */
int manager_start(struct manager *manager)
{
	static const struct cm_ops ops = { .send = send_mad,
					   .admit = admit_request,
					   .report = reports_deliver,
					   .trace = trace,
					   .check_path = failover_check_path,
					   .load_paths = failover_load_paths,
					   .path_refused = failover_path_refused };
	int err = manager->is_started ? 0 : fabric_start(manager->fabric);
	uint32_t slot;

	if (err || manager->is_started)
		return err;
	slot = peers_slot(&fabric_main(manager->fabric)->peers, 0);
	cm_init(&manager->cm, &ops, manager->timers, random_u64(),
		slot << COMM_ID_INDEX_BITS | random_u32() % (1 << COMM_ID_INDEX_BITS));
	manager->is_started = true;
	return 0;
}

int manager_expose(struct manager *manager, const struct path *at)
{
	struct fabric *fabric = manager->fabric;
	int err = fabric_expose_cm(fabric, at);

	manager->failed_port = fabric->cm_ports->number;
	if (err || manager->devices->are_real || fabric->cm_ports == &fabric->ports)
		return err;
	manager->failed_port = ROCE_PORT;
	return fabric_expose(fabric, at);
}

void manager_reset(struct manager *manager)
{
	timer_stop(manager->timers, &manager->hotplug_timer);
	dispatch_clear(manager);
	listener_cache_clear(&manager->listeners);
	ids_abandon_all(manager);
	manager->is_started = false;
}

/* Even a process that has made no id may be the one to answer for its host. */
void manager_receive(struct manager *manager, const uint8_t mad[MAD_SIZE], const struct path *from)
{
	struct fabric *fabric = manager->fabric;

	if (fabric_loses_mad(fabric, from, mad))
		drop_packet(&fabric->drops, DROP_INJECTED, from);
	else if (manager_start(manager) || !cm_receive(&manager->cm, mad, from))
		drop_packet(&fabric->drops, DROP_UNEXPECTED, from);
}

void manager_peer_gone(struct manager *manager, const struct path *path)
{
	if (manager->is_started)
		cm_peer_gone(&manager->cm, path);
}

void manager_leave(struct manager *manager)
{
	list_for_each(node, &manager->ids) {
		struct cm_conn *conn = &container_of(node, struct backend_id, in_all)->conn;

		if (conn->cm && conn->path.peer == PEER_OTHER_HOST)
			cm_call(conn, CM_DESTROY, NULL);
	}
}
