#include "carrier/udp/sharing.h"

#include "base/descriptor.h"
#include "base/fd_passing.h"
#include "base/log.h"
#include "carrier/udp/receive.h"

/*
 * A socket and its name do not close at the same instant. So after any change the other sockets are
 * reviewed several times, at intervals that double.
 */
#define FIRST_REVIEW_NS NS_PER_MS
#define LAST_REVIEW_NS NS_PER_S
/* A process counts as stopped if it has not answered by the end of a wait of this length. */
#define PATIENCE_NS (32 * NS_PER_MS)

/* An answer is a format number, with these descriptors. */
enum { ANSWER_SOCKET, ANSWER_NAME, ANSWER_MEMORY, ANSWER_FDS };
static const uint32_t answer_format = 1;

static struct name_text name_of(const struct sharing *sharing, unsigned number)
{
	uint16_t port = sharing->sender->to_port;

	return name_format("%s/%u/%s%%%u/%u",
			   port == ROCE_PORT ? "wire" : name_format("udp%u", port).text, first_user,
			   gid_text(&sharing->at->local).text, sharing->at->scope, number);
}

static void review_later(struct sharing *sharing)
{
	sharing->review_ns = MIN(MAX(2 * sharing->review_ns, FIRST_REVIEW_NS), LAST_REVIEW_NS);
	timer_start(&control_shard->timers, &sharing->review, sharing->review_ns);
}

static void restart_reviews(struct sharing *sharing)
{
	sharing->review_ns = 0;
	review_later(sharing);
}

/* Our socket */

static void close_socket(struct port_socket *socket)
{
	watch_close(socket->watch);
	port_memory_unmap(&socket->mapping);
	*socket = (struct port_socket){ 0 };
}

static void use_socket(struct sharing *sharing, const struct port_socket *socket)
{
	lock_take(&udp_lock);
	sharing->socket = *socket;
	lock_release(&udp_lock);
}

/* Takes over @fd, which is adopted or is -errno. */
static int watch_socket(struct sharing *sharing, struct port_socket *socket, int fd)
{
	if (fd < 0)
		return fd;
	socket->fd = fd;
	socket->watch = watch_open(control_shard, fd, sharing->readable, sharing);
	return socket->watch ? 0 : -ENOMEM;
}

static void answer_call(struct name *name, int fd)
{
	struct sharing *sharing = container_of(name, struct sharing, name);
	const int fds[] = { [ANSWER_SOCKET] = sharing->socket.fd,
			    [ANSWER_NAME] = name->fd,
			    [ANSWER_MEMORY] = sharing->socket.mapping.fd };

	if (user_is_ours(name_peer(fd).uid)) {
		if (descriptor_is_ours(fds[ANSWER_SOCKET]) &&
		    descriptor_is_ours(fds[ANSWER_MEMORY]))
			fd_send_many(fd, &answer_format, sizeof(answer_format), fds, ANSWER_FDS);
		/* If we have been stopped, the caller has steered the packets away from us. */
		restart_reviews(sharing);
	}
	sys(close, fd);
}

/* A socket that is bound after @others is the last of their group. */
static int create_socket(struct sharing *sharing, unsigned number, unsigned others)
{
	struct port_socket socket = { .number = number };
	int err = name_hold(&sharing->name, name_of(sharing, number).text, answer_call);

	if (!err)
		err = watch_socket(sharing, &socket,
				   descriptor_adopt(udp_open_port(
					   sharing->at, sharing->sender->to_port, others > 0)));
	if (!err)
		err = port_memory_create(&socket.mapping);
	if (err) {
		close_socket(&socket);
		name_release(&sharing->name);
		return err;
	}
	if (others)
		log_debug(
			"the processes that have UDP port %d of %s do not answer; opening it again",
			sharing->sender->to_port, gid_text(&sharing->at->local).text);
	atomic_store(&socket.mapping.memory->index, others);
	use_socket(sharing, &socket);
	sharing->socket_changed(sharing, NULL);
	return 0;
}

/* Whether we have no socket, or should give ours up for @other. */
static bool prefers(const struct sharing *sharing, const struct port_socket *other)
{
	const struct port_socket *ours = &sharing->socket;

	return !ours->watch || other->mapping.memory->created_ns < ours->mapping.memory->created_ns;
}

/* Takes over @fds. Returns -EALREADY if the socket that we have is older. */
static int take_socket(struct sharing *sharing, unsigned number, const int fds[ANSWER_FDS])
{
	struct port_socket old = sharing->socket, socket = { .number = number };
	int err = port_memory_map(&socket.mapping, descriptor_adopt(fds[ANSWER_MEMORY]));

	if (!err && !prefers(sharing, &socket))
		err = -EALREADY;
	if (err)
		sys(close, fds[ANSWER_SOCKET]);
	else
		err = watch_socket(sharing, &socket, descriptor_adopt(fds[ANSWER_SOCKET]));
	if (err)
		sys(close, fds[ANSWER_NAME]);
	else
		err = name_share(&sharing->name, descriptor_adopt(fds[ANSWER_NAME]), answer_call);
	if (err) {
		close_socket(&socket);
		return err;
	}
	use_socket(sharing, &socket);
	sharing->socket_changed(sharing, old.watch ? &old : NULL);
	close_socket(&old);
	return 0;
}

/* Calling the others */

static void hang_up(struct sharing_call *call)
{
	watch_close(call->watch);
	call->watch = NULL;
}

static void read_answer(void *owner)
{
	struct sharing_call *call = owner;
	struct sharing *sharing = call->sharing;
	uint32_t format;
	int fds[ANSWER_FDS];
	int err = fd_receive_many(call->fd, &format, sizeof(format), fds, ANSWER_FDS);

	if (err == -EAGAIN)
		return;
	hang_up(call);
	if (!err && format == answer_format) {
		err = take_socket(sharing, call - sharing->calls, fds);
	} else if (!err) {
		for (unsigned i = 0; i < ANSWER_FDS; i++)
			sys(close, fds[i]);
		err = -EPROTONOSUPPORT;
	}
	/* The kernel resets an unanswered call when the last process that has the name is gone. */
	if (!err || err == -ECONNRESET)
		restart_reviews(sharing);
	else if (!timer_is_running(&sharing->review))
		review_later(sharing);
}

/* Returns -ECONNREFUSED if the name is free, and -EACCES if another user has it. */
static int call_name(struct sharing *sharing, unsigned number)
{
	struct sharing_call *call = &sharing->calls[number];
	int fd;

	if (call->watch)
		return 0;
	fd = name_connect(name_of(sharing, number).text);
	/*
	 * A name whose backlog is full belongs to stopped processes, so no answer is expected from
	 * it.
	 */
	if (fd < 0)
		return fd == -EAGAIN ? 0 : fd;
	if (!user_is_ours(name_peer(fd).uid)) {
		sys(close, fd);
		return -EACCES;
	}
	*call = (struct sharing_call){ sharing, .fd = descriptor_adopt(fd) };
	call->watch = watch_open(control_shard, call->fd, read_answer, call);
	return call->watch ? 0 : -ENOMEM;
}

/* Returns how many other sockets there are, or -errno. Sets *@unused to a free name's number. */
static int call_others(struct sharing *sharing, int *unused)
{
	int others = 0;

	*unused = -1;
	for (int number = MAX_PORT_SOCKETS - 1; number >= 0; number--) {
		int err;

		if (sharing->socket.watch && (unsigned)number == sharing->socket.number)
			continue;
		err = call_name(sharing, number);
		if (!err)
			others++;
		else if (err == -ECONNREFUSED)
			*unused = number;
		else if (err != -EACCES)
			return err;
	}
	return others;
}

/* See which other sockets exist. Make ours if it is time to, and keep the packets coming to it. */
static int review(struct sharing *sharing)
{
	struct port_socket *socket = &sharing->socket;
	int unused, others = call_others(sharing, &unused), err = MIN(others, 0);
	bool still_waits;

	if (!err && !socket->watch && (!others || sharing->review_ns >= PATIENCE_NS))
		err = unused < 0 ? -EADDRINUSE : create_socket(sharing, unused, others);
	if (socket->watch && others > 0) {
		udp_steer(socket->fd, atomic_load(&socket->mapping.memory->index));
		udp_send_index_probes(sharing->sender, sharing->at, others + 1);
	}
	/* Nothing tells us when another user gives up the port, so keep trying to bind it. */
	still_waits = !socket->watch && err != -EADDRNOTAVAIL;
	if (socket->watch && !others)
		timer_stop(&control_shard->timers, &sharing->review);
	else if (sharing->review_ns < LAST_REVIEW_NS || still_waits)
		review_later(sharing);
	return err;
}

static void review_is_due(struct timer *timer)
{
	review(container_of(timer, struct sharing, review));
}

int sharing_join(struct sharing *sharing)
{
	if (sharing->socket.watch)
		return 0;
	for (unsigned i = 0; i < MAX_PORT_SOCKETS; i++)
		if (sharing->calls[i].watch)
			return 0;
	sharing->review.fire = review_is_due;
	sharing->review_ns = 0;
	return review(sharing);
}

void sharing_close(struct sharing *sharing)
{
	timer_stop(&control_shard->timers, &sharing->review);
	for (unsigned i = 0; i < MAX_PORT_SOCKETS; i++)
		hang_up(&sharing->calls[i]);
	close_socket(&sharing->socket);
	name_release(&sharing->name);
}
