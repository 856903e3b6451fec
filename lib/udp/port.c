#include "udp/port.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/descriptor.h"
#include "base/fd_passing.h"
#include "base/log.h"
#include "runtime/polling.h"

/* While a reader comes or goes, its name and its socket are briefly out of step. */
#define FIRST_RETRY_NS NS_PER_MS
#define HANDOVER_NS (64 * NS_PER_MS)
#define LAST_RETRY_NS NS_PER_S
/* A socket has no doorbell mask, so traffic that needs the loop keeps pollers off for this long. */
#define HOLD_OFF_NS (100 * NS_PER_MS)

struct udp_port {
	struct list node;
	struct udp_ports *ports;
	struct path at;
	struct udp_sender sender;
	struct watch *errors;
	uint64_t opened_ns; /* when we first tried for the port */

	/* Once we have bound the port, or been given it. It is paused unless we are the reader. */
	struct watch *packets;
	int fd;

	/* As the reader. */
	struct name name;
	bool was_empty; /* when it was last polled */

	/* Otherwise. */
	struct watch *question;
	int question_fd;
	uint16_t reader;
	struct timer retry;
	uint64_t retry_ns;
};

static struct shard *shard_of(const struct udp_ports *ports)
{
	return ports->peers->links.shard;
}

static bool is_reader(const struct udp_port *port)
{
	return port->name.watch && !port->ports->is_leaving;
}

/* Reading */

static void update_watch(struct udp_port *port)
{
	if (port->packets)
		watch_pause(port->packets, !is_reader(port) || port->ports->is_polled);
}

static void update_watches(struct udp_ports *ports)
{
	list_for_each(node, &ports->all)
		update_watch(container_of(node, struct udp_port, node));
}

static void packets_ready(void *owner)
{
	struct udp_port *port = owner;

	if (is_reader(port))
		udp_receive(port->ports->receiver, port->fd, &port->at, false);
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
			port->was_empty =
				!udp_receive(ports->receiver, port->fd, &port->at, port->was_empty);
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

		if (is_reader(port))
			name_answer_calls(&port->name);
	}
	ports->is_leaving = true;
	update_watches(ports);
}

/* Becoming the reader, or finding it */

/* Takes over @fd, which may be -errno. */
static int keep_socket(struct udp_port *port, int fd)
{
	if (fd < 0)
		return fd;
	watch_close(port->packets);
	port->fd = descriptor_adopt(fd);
	port->packets = watch_open(shard_of(port->ports), port->fd, packets_ready, port);
	update_watch(port);
	return port->packets ? 0 : -ENOMEM;
}

static void share_socket(struct name *name, int fd)
{
	const struct udp_port *port = container_of(name, struct udp_port, name);
	uint16_t slot = peers_slot(port->ports->peers, 0);

	if (runtime_is_own_user(shard_of(port->ports)->runtime, name_peer(fd).uid) &&
	    descriptor_is_ours(port->fd))
		fd_send(fd, &slot, sizeof(slot), port->fd);
	sys(close, fd);
}

static int become_reader(struct udp_port *port)
{
	int err = port->packets ? 0 : keep_socket(port, udp_open_port(&port->at));

	if (err) {
		name_release(&port->name);
		return err;
	}
	update_watch(port);
	log_debug("reading UDP port %d of %s", ROCE_PORT, gid_text(&port->at.local).text);
	return 0;
}

/* A process that has the socket must go on trying, or nobody might read it. Others give up. */
static void try_again_later(struct udp_port *port)
{
	if (port->retry_ns >= LAST_RETRY_NS && !port->packets)
		return;
	port->retry_ns = MIN(MAX(2 * port->retry_ns, FIRST_RETRY_NS), LAST_RETRY_NS);
	timer_start(&shard_of(port->ports)->timers, &port->retry, port->retry_ns);
}

/* The link to the reader brings our packets, and the news of its death. */
static void read_answer(void *owner)
{
	struct udp_port *port = owner;
	uint16_t slot;
	int fd = fd_receive(port->question_fd, &slot, sizeof(slot));

	if (fd == -EAGAIN)
		return;
	watch_close(port->question);
	port->question = NULL;
	if (!keep_socket(port, fd) && slot_is_valid(slot) && !peers_dial(port->ports->peers, slot))
		port->reader = slot;
	else
		try_again_later(port);
}

static int ask_reader(struct udp_port *port, const char *name)
{
	struct shard *shard = shard_of(port->ports);
	int fd = name_call(name);

	/* It has just gone, and the next try will find the name free. */
	if (fd == -ECONNREFUSED) {
		try_again_later(port);
		return 0;
	}
	if (fd < 0)
		return fd;
	if (!runtime_is_own_user(shard->runtime, name_peer(fd).uid)) {
		sys(close, fd);
		return -EADDRINUSE;
	}
	port->question_fd = descriptor_adopt(fd);
	port->question = watch_open(shard, port->question_fd, read_answer, port);
	return port->question ? 0 : -ENOMEM;
}

static int claim(struct udp_port *port)
{
	struct shard *shard = shard_of(port->ports);
	char name[NAME_MAX_LENGTH];
	int err;

	timer_stop(&shard->timers, &port->retry);
	snprintf(name, sizeof(name), "wire/%u/%s%%%u", shard->runtime->first_user,
		 gid_text(&port->at.local).text, port->at.scope);
	err = name_hold(&port->name, shard, name, share_socket);
	if (!err)
		err = become_reader(port);
	else if (err == -EADDRINUSE)
		err = ask_reader(port, name);
	if (err)
		try_again_later(port);
	return err;
}

static void retry_claim(struct timer *timer)
{
	claim(container_of(timer, struct udp_port, retry));
}

void udp_ports_survive(struct udp_ports *ports, uint16_t slot)
{
	list_for_each(node, &ports->all) {
		struct udp_port *port = container_of(node, struct udp_port, node);

		if (port->reader != slot)
			continue;
		port->reader = 0;
		port->retry_ns = 0;
		claim(port);
	}
}

/* Opening and closing */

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
	struct udp_port *port = malloc(sizeof(*port));
	struct shard *shard = shard_of(ports);
	int err;

	if (!port)
		return -ENOMEM;
	*port = (struct udp_port){ .ports = ports,
				   .at = { .local = at->local, .scope = own_scope(at) },
				   .retry.fire = retry_claim };
	err = udp_open_sender(&port->sender, ports->host, &port->at);
	if (err || !(port->errors = watch_open(shard, port->sender.fd, errors_ready, port))) {
		free(port);
		return err ? err : -ENOMEM;
	}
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

	if (err || gid_is_multicast(&at->remote) || port->packets || port->question)
		return err;
	if (!port->opened_ns)
		port->opened_ns = clock_now_ns();
	err = claim(port);
	/* Just after a reader has died, its name is free and its port is not. */
	return err == -EADDRINUSE && clock_now_ns() - port->opened_ns < HANDOVER_NS ? -ERESTART
										    : err;
}

struct udp_sender *udp_ports_find_sender(const struct udp_ports *ports, const struct path *at)
{
	struct udp_port *port = find(ports, at);

	return port ? &port->sender : NULL;
}

void udp_ports_init(struct udp_ports *ports, struct peers *peers, struct udp_receiver *receiver,
		    struct host *host)
{
	*ports = (struct udp_ports){ .peers = peers,
				     .receiver = receiver,
				     .host = host,
				     .tick.fire = tick,
				     .hold_off.fire = renew_hold_off };
	list_init(&ports->all);
}

void udp_ports_close(struct udp_ports *ports)
{
	for (struct list *node; (node = list_pop(&ports->all));) {
		struct udp_port *port = container_of(node, struct udp_port, node);

		timer_stop(&shard_of(ports)->timers, &port->retry);
		watch_close(port->packets);
		watch_close(port->question);
		watch_close(port->errors);
		name_release(&port->name);
		free(port);
	}
	ports->is_leaving = ports->is_polled = false;
}
