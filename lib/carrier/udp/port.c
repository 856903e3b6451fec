#include "carrier/udp/port.h"

#include <poll.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/descriptor.h"
#include "base/log.h"
#include "carrier/udp/sharing.h"
#include "runtime/polling.h"

/* Just after the last process that had a socket has died, its name is free and its port is not. */
#define HANDOVER_NS (64 * NS_PER_MS)
/* A reader that leaves packets unread for this long is replaced. */
#define READER_CHECK_NS (40 * NS_PER_MS)
/* A socket has no doorbell mask, so traffic that needs the loop keeps pollers off for this long. */
#define HOLD_OFF_NS (100 * NS_PER_MS)

struct udp_port {
	struct list node;
	struct udp_ports *ports;
	struct path at;
	struct udp_sender sender;
	struct watch *errors;
	uint64_t opened_ns; /* when we first tried for the port */

	struct sharing sharing;
	struct orphans orphans;
	bool is_paused; /* the socket's watch */

	/* As the reader. */
	bool was_empty; /* when it was last polled */

	/* On standby. The other two are as of the start of the timer. */
	struct timer reader_check;
	uint32_t batches;
	bool had_packets;
};

static struct shard *shard_of(const struct udp_ports *ports)
{
	return ports->peers->links.shard;
}

/* NULL until we have the socket. */
static struct port_memory *memory_of(const struct udp_port *port)
{
	return port->sharing.socket.mapping.memory;
}

static uint16_t own_slot(const struct udp_port *port)
{
	return peers_slot(port->ports->peers, 0);
}

static bool is_reader(const struct udp_port *port)
{
	return memory_of(port) && load_relaxed(&memory_of(port)->reader) == own_slot(port);
}

static void update_watch(struct udp_port *port)
{
	bool is_paused =
		port->ports->is_leaving ||
		(is_reader(port) ? port->ports->is_polled : timer_is_running(&port->reader_check));

	if (memory_of(port) && is_paused != port->is_paused) {
		watch_pause(port->sharing.socket.watch, is_paused);
		port->is_paused = is_paused;
	}
}

static void update_watches(struct udp_ports *ports)
{
	list_for_each(node, &ports->all)
		update_watch(container_of(node, struct udp_port, node));
}

/* Standing by */

/* Returns false if another process has replaced @old first. */
static bool replace_reader(struct udp_port *port, uint32_t old)
{
	if (!atomic_compare_exchange_strong(&memory_of(port)->reader, &old, own_slot(port)))
		return false;
	log_debug("reading UDP port %d of %s", port->ports->number, gid_text(&port->at.local).text);
	timer_stop(&shard_of(port->ports)->timers, &port->reader_check);
	update_watch(port);
	orphans_watch_owners(&port->orphans);
	return true;
}

/* Link to the reader, so that each of us hears of the other's death. Replace one that is gone. */
static void follow_reader(struct udp_port *port)
{
	uint32_t reader;

	if (!memory_of(port) || port->ports->is_leaving)
		return;
	for (int tries = 0; tries < 2; tries++) {
		reader = atomic_load(&memory_of(port)->reader);
		if (slot_is_valid(reader) &&
		    peers_dial(port->ports->peers, reader) != -ECONNREFUSED)
			return;
		if (replace_reader(port, reader))
			return;
	}
}

static bool has_packets(const struct udp_port *port)
{
	struct pollfd socket = { .fd = port->sharing.socket.fd, .events = POLLIN };

	return sys(ppoll, &socket, 1L, &(struct timespec){ 0 }, NULL, 0L) > 0;
}

static void start_reader_check(struct udp_port *port, bool had_packets)
{
	port->batches = load_relaxed(&memory_of(port)->batches);
	port->had_packets = had_packets;
	timer_start(&shard_of(port->ports)->timers, &port->reader_check, READER_CHECK_NS);
}

/* While the reader is at work we check on it by this timer, rather than wake for every packet. */
static void check_reader(struct timer *timer)
{
	struct udp_port *port = container_of(timer, struct udp_port, reader_check);

	follow_reader(port);
	if (is_reader(port) || port->ports->is_leaving)
		return;
	if (load_relaxed(&memory_of(port)->batches) != port->batches)
		start_reader_check(port, has_packets(port));
	else if (port->had_packets && has_packets(port))
		replace_reader(port, atomic_load(&memory_of(port)->reader));
	update_watch(port);
}

void udp_ports_survive(struct udp_ports *ports, uint16_t slot)
{
	list_for_each(node, &ports->all) {
		struct udp_port *port = container_of(node, struct udp_port, node);

		orphans_adopt(&port->orphans, slot);
		follow_reader(port);
	}
}

/* Reading */

/* Returns false if the socket was empty. */
static bool read_socket(struct udp_port *port, bool takes_one)
{
	struct udp_receiver *receiver = port->ports->receiver;
	struct port_memory *memory = memory_of(port);

	receiver->probed_index = 0;
	if (!udp_receive(receiver, port->sharing.socket.fd, &port->at, takes_one))
		return false;
	store_relaxed(&memory->batches, load_relaxed(&memory->batches) + 1);
	if (receiver->probed_index) {
		atomic_store(&memory->index, receiver->probed_index - 1);
		udp_steer(port->sharing.socket.fd, receiver->probed_index - 1);
	}
	return true;
}

static void packets_ready(void *sharing)
{
	struct udp_port *port = container_of(sharing, struct udp_port, sharing);

	if (!is_reader(port))
		follow_reader(port);
	if (is_reader(port))
		read_socket(port, false);
	else if (!timer_is_running(&port->reader_check))
		start_reader_check(port, true);
	update_watch(port);
	polling_serve(shard_of(port->ports));
}

static void errors_ready(void *owner)
{
	const struct udp_port *port = owner;

	udp_read_errors(port->ports->receiver, &port->sender, &port->at);
}

/* What reaches an empty port is most likely alone, and looking for a second would hold it up. */
void udp_ports_receive(struct udp_ports *ports)
{
	list_for_each(node, &ports->all) {
		struct udp_port *port = container_of(node, struct udp_port, node);

		if (is_reader(port))
			port->was_empty = !read_socket(port, port->was_empty);
		else
			update_watch(port);
	}
}

static void set_polled(struct udp_ports *ports, bool is_polled)
{
	if (is_polled && !timer_is_running(&ports->tick))
		timer_start(&shard_of(ports)->timers, &ports->tick, POLLING_TICK_NS);
	if (is_polled == ports->is_polled)
		return;
	ports->is_polled = is_polled;
	update_watches(ports);
}

static void tick(struct timer *timer)
{
	struct udp_ports *ports = container_of(timer, struct udp_ports, tick);

	set_polled(ports, ports->is_polled && ports->was_polled);
	ports->was_polled = false;
}

bool udp_ports_poll(struct udp_ports *ports)
{
	if (timer_is_running(&ports->hold_off))
		return false;
	ports->was_polled = true;
	set_polled(ports, true);
	udp_ports_receive(ports);
	return true;
}

static void renew_hold_off(struct timer *timer)
{
	struct udp_ports *ports = container_of(timer, struct udp_ports, hold_off);

	if (ports->needs_loop)
		timer_start(&shard_of(ports)->timers, timer, HOLD_OFF_NS);
	ports->needs_loop = false;
}

void udp_ports_need_loop(struct udp_ports *ports)
{
	ports->needs_loop = true;
	if (!timer_is_running(&ports->hold_off)) {
		renew_hold_off(&ports->hold_off);
		set_polled(ports, false);
	}
}

/* Our threads will stop at any moment, and with them any packets that they have taken. */
void udp_ports_leave(struct udp_ports *ports)
{
	list_for_each(node, &ports->all) {
		struct udp_port *port = container_of(node, struct udp_port, node);

		if (!memory_of(port))
			continue;
		name_answer_calls(&port->sharing.name);
		atomic_compare_exchange_strong(&memory_of(port)->reader,
					       &(uint32_t){ own_slot(port) }, 0);
	}
	ports->is_leaving = true;
	update_watches(ports);
}

/* Opening and closing */

static void socket_changed(struct sharing *sharing, const struct port_socket *old)
{
	struct udp_port *port = container_of(sharing, struct udp_port, sharing);

	port->is_paused = false;
	timer_stop(&sharing->shard->timers, &port->reader_check);
	orphans_use_table(&port->orphans, &sharing->socket.mapping);
	if (old) {
		atomic_compare_exchange_strong(&old->mapping.memory->reader,
					       &(uint32_t){ own_slot(port) }, 0);
		udp_steer(sharing->socket.fd, atomic_load(&memory_of(port)->index));
		if (!port->ports->is_leaving)
			udp_receive(port->ports->receiver, old->fd, &port->at, false);
	}
	follow_reader(port);
	update_watch(port);
}

static void send_orphan_mad(struct orphans *orphans, struct path *to, const uint8_t mad[MAD_SIZE])
{
	const struct udp_port *port = container_of(orphans, struct udp_port, orphans);

	to->local = port->at.local;
	port->ports->receiver->ops->send_mad(port->ports->receiver, to, mad);
}

static unsigned own_scope(const struct path *at)
{
	return gid_is_link_local(&at->local) ? at->scope : 0;
}

static struct udp_port *find(const struct udp_ports *ports, const struct path *at)
{
	list_for_each(node, &ports->all) {
		struct udp_port *port = container_of(node, struct udp_port, node);

		if (gid_equal(&port->at.local, &at->local) && port->at.scope == own_scope(at))
			return port;
	}
	return NULL;
}

static int create(struct udp_ports *ports, const struct path *at, struct udp_port **new)
{
	static const struct sharing_ops sharing_ops = { packets_ready, socket_changed };
	struct udp_port *port = malloc(sizeof(*port));
	struct shard *shard = shard_of(ports);
	int err;

	if (!port)
		return -ENOMEM;
	*port = (struct udp_port){ .ports = ports,
				   .at = { .local = at->local, .scope = own_scope(at) },
				   .sharing = { &sharing_ops, shard, &port->at, &port->sender },
				   .reader_check.fire = check_reader };
	orphans_init(&port->orphans, ports->peers, send_orphan_mad);
	err = udp_open_sender(&port->sender, ports->host, &port->at);
	if (err || !(port->errors = watch_open(shard, port->sender.fd, errors_ready, port))) {
		free(port);
		return err ? err : -ENOMEM;
	}
	port->sender.to_port = ports->number;
	runtime_lock_others(shard->runtime);
	list_append(&ports->all, &port->node);
	runtime_unlock_others(shard->runtime);
	*new = port;
	return 0;
}

int udp_ports_open(struct udp_ports *ports, const struct path *at)
{
	struct udp_port *port = find(ports, at);
	int err = port ? 0 : create(ports, at, &port);

	if (err || gid_is_multicast(&at->remote))
		return err;
	if (!port->opened_ns)
		port->opened_ns = clock_now_ns();
	err = sharing_join(&port->sharing);
	return err == -EADDRINUSE && clock_now_ns() - port->opened_ns < HANDOVER_NS ? -ERESTART
										    : err;
}

struct udp_sender *udp_ports_find_sender(const struct udp_ports *ports, const struct path *at)
{
	struct udp_port *port = find(ports, at);

	return port ? &port->sender : NULL;
}

void udp_ports_record_close(struct udp_ports *ports, struct close_record **record,
			    const struct path *to, const uint8_t mad[MAD_SIZE])
{
	struct udp_port *port = find(ports, to);

	if (port)
		orphans_record(&port->orphans, record, to, mad);
}

void udp_ports_init(struct udp_ports *ports, struct peers *peers, struct udp_receiver *receiver,
		    struct host *host)
{
	*ports = (struct udp_ports){ .peers = peers,
				     .receiver = receiver,
				     .host = host,
				     .number = ROCE_PORT,
				     .tick.fire = tick,
				     .hold_off.fire = renew_hold_off };
	list_init(&ports->all);
}

void udp_ports_close(struct udp_ports *ports)
{
	for (struct list *node; (node = list_pop(&ports->all));) {
		struct udp_port *port = container_of(node, struct udp_port, node);

		timer_stop(&shard_of(ports)->timers, &port->reader_check);
		orphans_stop(&port->orphans);
		sharing_close(&port->sharing);
		watch_close(port->errors);
		free(port);
	}
	ports->is_leaving = ports->is_polled = false;
}
