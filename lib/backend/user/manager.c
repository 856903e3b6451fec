/* The process's one CM, joined to the fabric. */
#include "backend/user/user.h"
#include "base/log.h"
#include "base/random.h"
#include "fabric/fabric.h"
#include "inspect/drops.h"
#include "inspect/faults.h"
#include "shm/peers.h"

static struct cm manager;
static bool is_started;

static void send_mad(struct cm *cm, const struct path *to, const uint8_t mad[MAD_SIZE])
{
	fabric_send_mad(to, mad);
}

static void trace(const struct cm_conn *conn, enum cm_state old, enum cm_input input,
		  const struct mad *mad)
{
	unsigned serial = container_of(conn, struct backend_id, conn)->serial;

	if (mad && (mad->attribute == MAD_REJ || (mad->attribute == MAD_SIDR_REP && mad->status)))
		log_debug("id %u: cm %s -> %s on %s, reason %u: %s", serial, cm_state_name(old),
			  cm_state_name(conn->state), cm_input_name(input), mad->status,
			  mad_status_text(mad));
	else
		log_debug("id %u: cm %s -> %s on %s", serial, cm_state_name(old),
			  cm_state_name(conn->state), cm_input_name(input));
}

/* Even a process that has made no id may be the one to answer for its host. */
void manager_receive(const uint8_t mad[MAD_SIZE], const struct path *from)
{
	struct cm *cm;

	if (faults_drop_mad(mad, from))
		return;
	if (manager_get(&cm) || !cm_receive(cm, mad, from))
		drop_packet(DROP_UNEXPECTED, from);
}

static void peer_gone(const struct path *path)
{
	if (is_started)
		cm_peer_gone(&manager, path);
}

__attribute__((constructor)) static void join_fabric(void)
{
	static const struct fabric_cm_handlers handlers = { .receive = manager_receive,
							    .sort = dispatch_mad,
							    .peer_gone = peer_gone };

	fabric_on_cm(&handlers);
}

/*
 * A process of this host will see our link hang up. Other hosts have to be told. The priority puts
 * this after destructors that have none, which may still have something to send.
 */
__attribute__((destructor(101))) static void say_goodbye(void)
{
	if (!engine_lock_soon())
		return;
	for (struct list *node = manager.conns.next; is_started && node != &manager.conns;
	     node = node->next) {
		struct cm_conn *conn = container_of(node, struct cm_conn, in_cm);

		if (conn->path.slot == SLOT_OTHER_HOST)
			cm_call(conn, CM_DESTROY, NULL);
	}
	fabric_leave();
	engine_unlock();
}

static void stop_in_child(struct task *hook)
{
	is_started = false;
}

/* The GUID and the ids are new in each process, so that a restart is not taken for a repeat. */
int manager_get(struct cm **cm)
{
	static const struct cm_ops ops = {
		.send = send_mad, .admit = admit_request, .report = reports_deliver, .trace = trace
	};
	static struct task fork_hook = { .run = stop_in_child };
	int err = is_started ? 0 : fabric_start();

	*cm = &manager;
	if (err || is_started)
		return err;
	cm_init(&manager, &ops, &engine_timers, random_u64(),
		(uint32_t)peers_slot(0) << COMM_ID_INDEX_BITS |
			random_u32() % (1 << COMM_ID_INDEX_BITS));
	engine_on_fork(&fork_hook);
	is_started = true;
	return 0;
}
