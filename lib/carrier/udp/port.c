#include "carrier/udp/port.h"

#include <poll.h>
#include <stdlib.h>

#include "base/descriptor.h"
#include "base/log.h"
#include "carrier/shm/peers.h"
#include "carrier/shm/shm.h"
#include "carrier/udp/receive.h"
#include "carrier/udp/sharing.h"
#include "carrier/upcalls.h"
#include "runtime/polling.h"
#include "runtime/process.h"

/* Just after the last process that had a socket has died, its name is free and its port is not. */
#define HANDOVER_NS (64 * NS_PER_MS)
/* A reader that leaves packets unread for this long is replaced. */
#define READER_CHECK_NS (40 * NS_PER_MS)
/*
 * A remote sender cannot wake the loop as a local one can. So after a one-sided or forwarded
 * packet, only the loop reads the sockets for this long.
 */
#define HOLD_OFF_NS (100 * NS_PER_MS)

struct udp_port {
	struct list node;
	struct path at;
	struct udp_sender sender;
	struct watch *errors;
	uint64_t opened_ns; /* when we first tried for the port */
	struct sharing sharing;
	struct orphans orphans;

	/* Guarded by the UDP lock. */
	bool was_empty;	  /* when it was last read */
	bool is_checking; /* the timer below is running */
	bool has_errors;  /* the sending socket had some when a poller last looked */
	bool are_errors_paused;

	/*
	 * While another process is the reader: the timer that checks on it; and, from when that
	 * started, the reader's count of reads and whether packets were waiting.
	 */
	struct timer reader_check;
	uint32_t batches;
	bool had_packets;
};

uint16_t udp_cm_port = ROCE_PORT;

/* The first changes only under every shard's lock. The second has those that are closed. */
static struct list ports = LIST_INIT(ports), former_ports = LIST_INIT(former_ports);

/* Guarded by the UDP lock. The last changes under the control lock too. */
static uint64_t held_off_until_ns, next_error_check_ns;
static unsigned streamers; /* a bit for each shard for which the loop keeps polling */
static struct shard *latest_recipient;
static bool is_leaving;

/* NULL until we have the socket. */
static struct port_memory *memory_of(const struct udp_port *port)
{
	return port->sharing.socket.mapping.memory;
}

static bool is_reader(const struct udp_port *port)
{
	return memory_of(port) && load_relaxed(&memory_of(port)->reader) == home_slot;
}

/* Reading. These hold the UDP lock. */

static bool is_for_pollers(const struct udp_port *port)
{
	return port->sender.to_port == ROCE_PORT;
}

/*
 * The loop does not watch a socket while it is polled, or while we check on its reader. A watch
 * makes the kernel run a callback for each datagram, so a polled port's sending socket is not
 * watched either.
 */
static void update_watch(struct udp_port *port)
{
	struct port_socket *socket = &port->sharing.socket;
	bool is_polled = is_reader(port) && (udp_pollers || streamers) && is_for_pollers(port);
	bool is_paused = is_leaving || is_polled || (!is_reader(port) && port->is_checking);
	bool are_errors_paused = is_polled && !port->has_errors;

	if (memory_of(port) && is_paused != socket->is_paused) {
		watch_pause(socket->watch, is_paused);
		socket->is_paused = is_paused;
	}
	if (are_errors_paused != port->are_errors_paused) {
		watch_pause(port->errors, are_errors_paused);
		port->are_errors_paused = are_errors_paused;
	}
}

static void set_pollers(unsigned pollers)
{
	udp_pollers = pollers;
	list_for_each_entry(struct udp_port, port, &ports, node)
		update_watch(port);
}

static void hold_off_pollers(void)
{
	held_off_until_ns = clock_now_ns() + HOLD_OFF_NS;
	set_pollers(0);
}

static void read_socket(struct shard *shard, struct udp_port *port, bool takes_one)
{
	struct udp_news news = udp_read(shard, port->sharing.socket.fd, &port->at, takes_one);
	struct port_memory *memory = memory_of(port);

	port->was_empty = !news.has_packets;
	if (port->was_empty)
		return;
	store_relaxed(&memory->batches, load_relaxed(&memory->batches) + 1);
	if (news.probed_index) {
		atomic_store(&memory->index, news.probed_index - 1);
		udp_steer(port->sharing.socket.fd, news.probed_index - 1);
	}
	if (news.needs_loop)
		hold_off_pollers();
	latest_recipient = news.recipient ?: latest_recipient;
}

/* What reaches an empty port is most likely alone, and looking for a second would hold it up. */
static void read_sockets(struct shard *shard)
{
	list_for_each_entry(struct udp_port, port, &ports, node)
		if (is_reader(port) && is_for_pollers(port))
			read_socket(shard, port, port->was_empty);
}

/* Polling */

/* Whether there are packets to read, or errors. */
static bool is_ready(int fd)
{
	struct pollfd socket = { .fd = fd, .events = POLLIN };

	return sys(ppoll, &socket, 1L, &(struct timespec){ 0 }, NULL, 0L) > 0;
}

/* Once a tick, find the errors that the loop is not watching for, and give them back to it. */
static void check_for_errors(uint64_t now_ns)
{
	if (now_ns < next_error_check_ns)
		return;
	next_error_check_ns = now_ns + POLLING_TICK_NS;
	list_for_each_entry(struct udp_port, port, &ports, node)
		port->has_errors = is_ready(port->sender.fd);
}

void udp_ports_set_streaming(struct shard *shard, bool is_streaming)
{
	unsigned bit = 1U << shard->index;

	lock_take(&udp_lock);
	streamers = is_streaming && shard->udp_polls_left ? streamers | bit : streamers & ~bit;
	set_pollers(udp_pollers);
	lock_release(&udp_lock);
}

void udp_ports_stop_polling(struct shard *shard, bool will_sleep)
{
	if (!shard->udp_polls_left)
		return;
	lock_take(&udp_lock);
	if (will_sleep)
		hold_off_pollers();
	else
		set_pollers(udp_pollers & ~(1U << shard->index));
	lock_release(&udp_lock);
	udp_receive_inbox(shard);
	shard->udp_polls_left = 0;
}

/* If another shard is reading, it puts our packets in our inbox. */
void udp_ports_poll(struct shard *shard, bool is_loop)
{
	uint64_t now_ns;

	if (shard->udp_polls_left == 1)
		udp_ports_stop_polling(shard, false);
	if (!shard->udp_polls_left || !lock_try(&udp_lock))
		return;
	shard->udp_polls_left--;
	now_ns = clock_now_ns();
	if (!is_loop && now_ns < held_off_until_ns) {
		shard->udp_polls_left = 0;
	} else {
		check_for_errors(now_ns);
		set_pollers(udp_pollers | (unsigned)!is_loop << shard->index);
		read_sockets(shard);
	}
	lock_release(&udp_lock);
	udp_receive_inbox(shard);
}

/* Standing by */

static void review_watch(struct udp_port *port)
{
	lock_take(&udp_lock);
	port->is_checking = timer_is_running(&port->reader_check);
	update_watch(port);
	lock_release(&udp_lock);
}

/* Returns false if another process has replaced @old first. */
static bool replace_reader(struct udp_port *port, uint32_t old)
{
	if (!atomic_compare_exchange_strong(&memory_of(port)->reader, &old, home_slot))
		return false;
	log_debug("reading UDP port %d of %s", port->sender.to_port,
		  gid_text(&port->at.local).text);
	timer_stop(&control_shard->timers, &port->reader_check);
	review_watch(port);
	orphans_watch_owners(&port->orphans);
	return true;
}

/* Connect to the reader, so that each hears of the other's death. Replace a reader that is gone. */
static void follow_reader(struct udp_port *port)
{
	for (int tries = 0; tries < 2 && memory_of(port) && !is_leaving; tries++) {
		uint32_t reader = atomic_load(&memory_of(port)->reader);

		if ((slot_is_valid(reader) && peers_dial(reader) != -ECONNREFUSED) ||
		    replace_reader(port, reader))
			return;
	}
}

static void start_reader_check(struct udp_port *port, bool had_packets)
{
	port->batches = load_relaxed(&memory_of(port)->batches);
	port->had_packets = had_packets;
	timer_start(&control_shard->timers, &port->reader_check, READER_CHECK_NS);
}

/* While the reader is at work we check on it by this timer, rather than wake for every packet. */
static void check_reader(struct timer *timer)
{
	struct udp_port *port = container_of(timer, struct udp_port, reader_check);

	follow_reader(port);
	if (!is_reader(port) && !is_leaving) {
		if (load_relaxed(&memory_of(port)->batches) != port->batches)
			start_reader_check(port, is_ready(port->sharing.socket.fd));
		else if (port->had_packets && is_ready(port->sharing.socket.fd))
			replace_reader(port, atomic_load(&memory_of(port)->reader));
	}
	review_watch(port);
}

void udp_ports_survive(uint16_t slot)
{
	list_for_each_entry(struct udp_port, port, &ports, node) {
		orphans_adopt(&port->orphans, slot);
		follow_reader(port);
	}
}

/* Our threads will stop at any moment, and with them any packets that they have taken. */
void udp_ports_leave(void)
{
	list_for_each_entry(struct udp_port, port, &ports, node) {
		if (!memory_of(port))
			continue;
		name_accept(&port->sharing.name);
		atomic_compare_exchange_strong(&memory_of(port)->reader, &(uint32_t){ home_slot },
					       0);
	}
	lock_take(&udp_lock);
	is_leaving = true;
	set_pollers(0);
	lock_release(&udp_lock);
	udp_receive_inbox(control_shard);
}

/* The loop's callbacks */

/* The loop reads as the shard that had the latest packet, since the next is likely for it too. */
static void read_in_loop(struct udp_port *port)
{
	struct shard *shard;

	lock_take(&udp_lock);
	shard = latest_recipient ?: control_shard;
	lock_release(&udp_lock);
	shard_lock_too(shard);
	lock_take(&udp_lock);
	read_socket(shard, port, false);
	lock_release(&udp_lock);
	loop_serve_soon(shard);
	shard_unlock_too(shard);
}

static void packets_ready(void *sharing)
{
	struct udp_port *port = container_of(sharing, struct udp_port, sharing);

	if (!is_reader(port))
		follow_reader(port);
	if (is_reader(port))
		read_in_loop(port);
	else if (!timer_is_running(&port->reader_check))
		start_reader_check(port, true);
	review_watch(port);
}

static void errors_ready(void *owner)
{
	const struct udp_port *port = owner;
	struct path to;

	if (udp_take_refusal(&port->sender, &port->at, &to))
		process_peer_gone(&to);
}

static void socket_changed(struct sharing *sharing, const struct port_socket *old)
{
	struct udp_port *port = container_of(sharing, struct udp_port, sharing);

	timer_stop(&control_shard->timers, &port->reader_check);
	orphans_use_table(&port->orphans, &sharing->socket.mapping);
	if (old) {
		atomic_compare_exchange_strong(&old->mapping.memory->reader,
					       &(uint32_t){ home_slot }, 0);
		udp_steer(sharing->socket.fd, atomic_load(&memory_of(port)->index));
		if (!is_leaving)
			udp_read_for_control(old->fd, &port->at);
	}
	follow_reader(port);
	review_watch(port);
}

/* Opening and closing */

static unsigned own_scope(const struct path *at)
{
	return gid_is_link_local(&at->local) ? at->scope : 0;
}

static struct udp_port *find(const struct path *at, uint16_t number)
{
	list_for_each_entry(struct udp_port, port, &ports, node)
		if (gid_equal(&port->at.local, &at->local) && port->at.scope == own_scope(at) &&
		    port->sender.to_port == number)
			return port;
	return NULL;
}

static int create(const struct path *at, uint16_t number, struct udp_port **new)
{
	int err = process_check_namespace();
	struct udp_port *port = err ? NULL : malloc(sizeof(*port));

	if (!port)
		return err ?: -ENOMEM;
	*port = (struct udp_port){ .at = { .local = at->local, .scope = own_scope(at) },
				   .sharing = { packets_ready, socket_changed, &port->at,
						&port->sender },
				   .reader_check.fire = check_reader };
	orphans_init(&port->orphans, &port->at);
	err = udp_open_sender(&port->sender, &port->at);
	if (err ||
	    !(port->errors = watch_open(control_shard, port->sender.fd, errors_ready, port))) {
		free(port);
		return err ?: -ENOMEM;
	}
	port->sender.to_port = number;
	data_shards_lock();
	list_append(&ports, &port->node);
	data_shards_unlock();
	*new = port;
	return 0;
}

int udp_port_open(const struct path *at, uint16_t number)
{
	struct udp_port *port = find(at, number);
	int err = port ? 0 : process_start() ?: create(at, number, &port);

	if (err || gid_is_multicast(&at->remote))
		return err;
	if (!port->opened_ns)
		port->opened_ns = clock_now_ns();
	err = sharing_join(&port->sharing);
	return err == -EADDRINUSE && clock_now_ns() - port->opened_ns < HANDOVER_NS ? -ERESTART
										    : err;
}

void udp_ports_close(void)
{
	list_for_each_entry(struct udp_port, port, &ports, node) {
		timer_stop(&control_shard->timers, &port->reader_check);
		orphans_stop(&port->orphans);
		sharing_close(&port->sharing);
		watch_close(port->errors);
	}
	list_move_all(&former_ports, &ports);
	is_leaving = false;
	udp_pollers = streamers = 0;
}

void udp_ports_reopen_senders(void)
{
	for (struct list *node; (node = list_pop(&former_ports));) {
		struct udp_port *former = container_of(node, struct udp_port, node);

		if (!find(&former->at, ROCE_PORT))
			create(&former->at, ROCE_PORT, &(struct udp_port *){ NULL });
		free(former);
	}
}

/* Using one port */

struct udp_sender *udp_port_find_sender(const struct path *at, uint16_t number)
{
	struct udp_port *port = find(at, number);

	return port ? &port->sender : NULL;
}

void udp_port_drain(struct shard *shard, const struct path *at)
{
	const struct udp_port *port = find(at, ROCE_PORT);
	uint32_t reader = port && memory_of(port) ? atomic_load(&memory_of(port)->reader) : 0;

	if (slot_is_valid(reader) && reader != home_slot)
		shm_drain(shard, shard_address(reader, SHARD_COUNT));
	shard_lock(shard);
	udp_receive_inbox(shard);
	shard_unlock(shard);
}

void udp_port_record_close(struct close_record **record, const struct path *to,
			   const uint8_t mad[MAD_SIZE])
{
	struct udp_port *port = find(to, udp_cm_port);

	if (port)
		orphans_record(&port->orphans, record, to, mad);
}
