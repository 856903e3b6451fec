#include "udp/port.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/fd_passing.h"
#include "base/log.h"
#include "base/sys.h"
#include "runtime/name.h"
#include "shm/peers.h"

/* While a reader comes or goes, its name and its socket are briefly out of step. */
#define FIRST_RETRY_NS NS_PER_MS
#define HANDOVER_NS (64 * NS_PER_MS)
#define LAST_RETRY_NS NS_PER_S

struct endpoint {
	struct list node;
	struct path at;
	struct udp_sender sender;
	struct watch *errors;
	bool is_open; /* for more than sending to groups */
	int port_fd;  /* negative until we have bound the port, or been given it */

	/* As the reader. */
	struct name name;
	struct watch *packets;
	bool was_empty; /* when it was last polled */

	/* Otherwise. */
	struct watch *question;
	int question_fd;
	uint16_t reader;
	struct timer retry;
	uint64_t retry_ns;
};

static struct list endpoints = LIST_INIT(endpoints);
static const struct endpoint_ops *ops;
static bool is_leaving;

void endpoints_start(const struct endpoint_ops *new_ops)
{
	ops = new_ops;
}

static bool read_port(const struct endpoint *endpoint, bool takes_one)
{
	if (is_leaving)
		watch_pause(endpoint->packets, true);
	return !is_leaving &&
	       udp_receive(endpoint->port_fd, &endpoint->at, takes_one, ops->receive);
}

static void packets_ready(void *owner)
{
	read_port(owner, false);
}

/* What reaches an empty port is most likely alone, and looking for a second would hold it up. */
void endpoints_serve(void)
{
	udp_release_ack();
	list_for_each(node, &endpoints) {
		struct endpoint *endpoint = container_of(node, struct endpoint, node);

		if (endpoint->packets)
			endpoint->was_empty = !read_port(endpoint, endpoint->was_empty);
	}
}

void endpoints_watch(bool is_watched)
{
	udp_allow_holding(!is_watched);
	list_for_each(node, &endpoints) {
		struct endpoint *endpoint = container_of(node, struct endpoint, node);

		if (endpoint->packets)
			watch_pause(endpoint->packets, !is_watched);
	}
}

/* Our threads will stop at any moment, and with them any packets that they have taken. */
void endpoints_leave(void)
{
	is_leaving = true;
	udp_allow_holding(false);
	list_for_each(node, &endpoints) {
		struct endpoint *endpoint = container_of(node, struct endpoint, node);

		if (endpoint->packets)
			name_answer_calls(&endpoint->name);
	}
}

static void errors_ready(void *owner)
{
	const struct endpoint *endpoint = owner;

	udp_read_errors(&endpoint->sender, &endpoint->at, ops->refused);
}

static void share_port(struct name *name, int fd)
{
	uint16_t slot = peers_slot(0);

	if (name_peer_user(fd) == geteuid())
		fd_send(fd, &slot, sizeof(slot),
			container_of(name, struct endpoint, name)->port_fd);
	sys(close, fd);
}

static int become_reader(struct endpoint *endpoint)
{
	if (endpoint->port_fd < 0)
		endpoint->port_fd = udp_open_port(&endpoint->at);
	if (endpoint->port_fd >= 0) {
		endpoint->packets = watch_open(endpoint->port_fd, packets_ready, endpoint);
		if (!endpoint->packets)
			endpoint->port_fd = -ENOMEM;
	}
	if (endpoint->port_fd < 0) {
		name_release(&endpoint->name);
		return endpoint->port_fd;
	}
	log_debug("reading UDP port %d of %s", ROCE_PORT, gid_text(&endpoint->at.local).text);
	return 0;
}

/* A process that has the port must go on trying, or nobody might read it. Others give up. */
static void try_again_later(struct endpoint *endpoint)
{
	if (endpoint->retry_ns >= LAST_RETRY_NS && endpoint->port_fd < 0)
		return;
	endpoint->retry_ns = MIN(MAX(2 * endpoint->retry_ns, FIRST_RETRY_NS), LAST_RETRY_NS);
	timer_start(&engine_timers, &endpoint->retry, endpoint->retry_ns);
}

/* The link to the reader brings our packets, and the news of its death. */
static void read_answer(void *owner)
{
	struct endpoint *endpoint = owner;
	uint16_t slot;
	int fd = fd_receive(endpoint->question_fd, &slot, sizeof(slot));

	if (fd == -EAGAIN)
		return;
	watch_close(endpoint->question);
	endpoint->question = NULL;
	if (fd >= 0) {
		sys(close, endpoint->port_fd);
		endpoint->port_fd = fd;
	}
	if (fd >= 0 && slot_is_process(slot) && peers_dial(slot))
		endpoint->reader = slot;
	else
		try_again_later(endpoint);
}

static int ask_reader(struct endpoint *endpoint, const char *name)
{
	int fd = name_call(name);

	/* It has just gone, and the next try will find the name free. */
	if (fd == -ECONNREFUSED) {
		try_again_later(endpoint);
		return 0;
	}
	if (fd < 0)
		return fd;
	if (name_peer_user(fd) != geteuid()) {
		sys(close, fd);
		return -EADDRINUSE;
	}
	endpoint->question_fd = fd;
	endpoint->question = watch_open(fd, read_answer, endpoint);
	return endpoint->question ? 0 : -ENOMEM;
}

static int claim(struct endpoint *endpoint)
{
	char name[NAME_MAX_LENGTH];
	int err;

	timer_stop(&engine_timers, &endpoint->retry);
	snprintf(name, sizeof(name), "wire/%u/%s%%%u", geteuid(),
		 gid_text(&endpoint->at.local).text, endpoint->at.scope);
	err = name_hold(&endpoint->name, name, share_port);
	if (!err)
		err = become_reader(endpoint);
	else if (err == -EADDRINUSE)
		err = ask_reader(endpoint, name);
	if (err)
		try_again_later(endpoint);
	return err;
}

static void retry_claim(struct timer *timer)
{
	claim(container_of(timer, struct endpoint, retry));
}

void endpoints_survive(uint16_t slot)
{
	list_for_each(node, &endpoints) {
		struct endpoint *endpoint = container_of(node, struct endpoint, node);

		if (endpoint->reader != slot)
			continue;
		endpoint->reader = 0;
		endpoint->retry_ns = 0;
		claim(endpoint);
	}
}

static void close_in_child(struct task *hook)
{
	is_leaving = false;
	udp_forget_ack();
	for (struct list *node; (node = list_pop(&endpoints));) {
		struct endpoint *endpoint = container_of(node, struct endpoint, node);

		if (!endpoint->packets)
			sys(close, endpoint->port_fd);
		watch_close(endpoint->packets);
		watch_close(endpoint->question);
		watch_close(endpoint->errors);
		name_release(&endpoint->name);
		free(endpoint);
	}
}

static unsigned own_scope(const struct path *at)
{
	return gid_is_link_local(&at->local) ? at->scope : 0;
}

static struct endpoint *find(const struct path *at)
{
	list_for_each(node, &endpoints) {
		struct endpoint *endpoint = container_of(node, struct endpoint, node);

		if (gid_equal(&endpoint->at.local, &at->local) &&
		    endpoint->at.scope == own_scope(at))
			return endpoint;
	}
	return NULL;
}

static int create(const struct path *at, struct endpoint **new)
{
	static struct task fork_hook = { .run = close_in_child };
	struct endpoint *endpoint = malloc(sizeof(*endpoint));
	int err;

	if (!endpoint)
		return -ENOMEM;
	*endpoint = (struct endpoint){ .at = { .local = at->local, .scope = own_scope(at) },

				       .port_fd = -1,
				       .retry.fire = retry_claim };
	err = udp_open_sender(&endpoint->sender, &endpoint->at);
	if (err || !(endpoint->errors = watch_open(endpoint->sender.fd, errors_ready, endpoint))) {
		free(endpoint);
		return err ? err : -ENOMEM;
	}
	list_append(&endpoints, &endpoint->node);
	engine_on_fork(&fork_hook);
	*new = endpoint;
	return 0;
}

/*
 * For a moment after a reader has died its name is free and its port is not, which looks as if a
 * stranger had the port. So this once we wait, lock and all, before saying so.
 */
static int claim_at_first(struct endpoint *endpoint)
{
	int err = claim(endpoint);

	for (uint64_t wait_ns = FIRST_RETRY_NS; err == -EADDRINUSE && wait_ns < HANDOVER_NS;
	     wait_ns *= 2) {
		sys(clock_nanosleep, CLOCK_MONOTONIC, 0,
		    (struct timespec[]){ clock_timespec(wait_ns) }, NULL);
		err = claim(endpoint);
	}
	return err;
}

int endpoint_open(const struct path *at, struct udp_sender **sender)
{
	struct endpoint *endpoint = find(at);
	int err = endpoint ? 0 : create(at, &endpoint);

	if (err)
		return err;
	*sender = &endpoint->sender;
	if (gid_is_multicast(&at->remote))
		return 0;
	if (!endpoint->is_open) {
		endpoint->is_open = true;
		return claim_at_first(endpoint);
	}
	return endpoint->port_fd >= 0 || endpoint->question ? 0 : claim(endpoint);
}

bool endpoint_is_open(const struct path *at)
{
	const struct endpoint *endpoint = find(at);

	return endpoint && endpoint->is_open;
}
