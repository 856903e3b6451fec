/*
 * Two processes that connect to each other at once have two sockets for a moment. Both keep the one
 * that the lower slot made. The higher stops writing to its own, and the lower closes that once it
 * has read the notices in it.
 */
#include "carrier/shm/peers.h"

#include <poll.h>
#include <stdlib.h>

#include "base/descriptor.h"
#include "base/fd_passing.h"
#include "base/log.h"
#include "base/random.h"
#include "carrier/shm/slots.h"
#include "carrier/upcalls.h"
#include "runtime/polling.h"

enum { MAX_SOCKETS = 8192, NOTICES_PER_READ = 32, READS_PER_TURN = 256 };

struct peer_socket {
	struct list node;  /* in its peer's list, or else in that of strangers */
	struct peer *peer; /* NULL until the first notice has come */
	struct watch *watch;
	int fd;
	bool has_warned;
};

struct lock peers_lock = LOCK_INIT(LOCK_PEERS);
static struct peer *peers[SLOT_COUNT];
static unsigned socket_count;

static struct name listener;
static struct list strangers = LIST_INIT(strangers);

static void socket_ready(void *owner);

int peer_notify(const struct peer *peer, struct notice notice, int passed_fd)
{
	notice.format = LINK_FORMAT;
	notice.slot = home_slot;
	if (!descriptor_is_ours(peer->fd))
		return -EBADF;
	if (passed_fd >= 0)
		return fd_send(peer->fd, &notice, sizeof(notice), passed_fd);
	return MIN(sys(sendto, peer->fd, &notice, sizeof(notice), MSG_NOSIGNAL, NULL, 0), 0);
}

static bool is_open(int fd)
{
	return sys(ppoll, &(struct pollfd){ fd, POLLRDHUP }, 1L, &(struct timespec){ 0 }, NULL,
		   0L) <= 0;
}

bool peer_is_alive(const struct peer *peer)
{
	return is_open(peer->fd);
}

static bool is_own(struct ucred other)
{
	return other.pid == getpid() || user_is_ours(other.uid);
}

/*
 * Another user's claim to @slot is checked, so that it cannot take a third process's traffic. A
 * process that has changed its user since it took the slot is recognised by its id.
 */
static bool is_credible(int fd, uint16_t slot)
{
	struct ucred other = name_peer(fd), holder;
	int holder_fd;

	if (is_own(other) || other.uid == 0)
		return true;
	holder_fd = slot_connect(slot);
	if (holder_fd < 0)
		return holder_fd == -ECONNREFUSED && !is_open(fd);
	holder = name_peer(holder_fd);
	sys(close, holder_fd);
	return holder.uid == other.uid || (holder.pid && holder.pid == other.pid);
}

/* Sockets and peers. These hold the peers' lock. */

/* Takes over @fd, which is adopted. */
static int open_socket(int fd, struct peer *peer)
{
	struct peer_socket *socket = socket_count < MAX_SOCKETS ? malloc(sizeof(*socket)) : NULL;

	if (!socket) {
		descriptor_close(fd);
		return socket_count < MAX_SOCKETS ? -ENOMEM : -EMLINK;
	}
	*socket = (struct peer_socket){ .peer = peer, .fd = fd };
	socket->watch = watch_open(control_shard, fd, socket_ready, socket);
	if (!socket->watch) {
		free(socket);
		return -ENOMEM;
	}
	list_append(peer ? &peer->sockets : &strangers, &socket->node);
	socket_count++;
	return 0;
}

static void close_socket(struct peer_socket *socket)
{
	watch_close(socket->watch);
	list_remove(&socket->node);
	socket_count--;
	free(socket);
}

static void close_sockets(struct list *sockets)
{
	list_for_each_entry(struct peer_socket, socket, sockets, node)
		close_socket(socket);
}

static struct peer *new_peer(uint16_t slot, int fd)
{
	struct peer *peer = malloc(sizeof(*peer));

	if (peer)
		*peer = (struct peer){ slot, is_own(name_peer(fd)), fd, LIST_INIT(peer->sockets) };
	return peer;
}

static void free_peer(struct peer *peer)
{
	close_sockets(&peer->sockets);
	peers[peer->slot] = NULL;
	free(peer);
}

static int dial(uint16_t slot)
{
	int err, fd = descriptor_adopt(name_connect(name_format("process/%u", slot).text));
	struct peer *peer;

	if (fd < 0)
		return fd;
	err = is_credible(fd, slot) ? -ENOMEM : -ECONNREFUSED;
	if (err == -ECONNREFUSED || !(peer = new_peer(slot, fd))) {
		descriptor_close(fd);
		return err;
	}
	err = open_socket(fd, peer);
	if (err) {
		free(peer);
		return err;
	}
	peers[slot] = peer;
	/* If this fails the peer has gone, and the loop is about to find that out. */
	peer_notify(peer, (struct notice){ .kind = NOTICE_HELLO }, -1);
	return 0;
}

int peers_find(uint16_t slot, struct peer **peer)
{
	int err;

	if (!home_slot || !slot_is_valid(slot))
		return -ECONNREFUSED;
	lock_take(&peers_lock);
	err = peers[slot] ? 0 : dial(slot);
	*peer = peers[slot];
	lock_release(&peers_lock);
	return err;
}

int peers_dial(uint16_t slot)
{
	return slot == home_slot ? 0 : peers_find(slot, &(struct peer *){ NULL });
}

struct peer *peers_at(uint16_t slot)
{
	struct peer *peer;

	lock_take(&peers_lock);
	peer = peers[slot];
	lock_release(&peers_lock);
	return peer;
}

/* Notices. These hold the control lock. */

/* The caller holds every lock, since any shard may be sending on the socket that this shuts. */
static int join_peer(struct peer_socket *socket, uint16_t slot)
{
	struct peer *peer = peers[slot];

	/* The slot has a new holder, which waits until we have seen the old one off. */
	if (peer && !peer_is_alive(peer) && is_open(socket->fd))
		return -EAGAIN;
	if (!peer && !(peer = peers[slot] = new_peer(slot, socket->fd)))
		return -ENOMEM;
	if (slot < home_slot) {
		if (peer->fd != socket->fd)
			sys_own(shutdown, peer->fd, SHUT_WR);
		peer->fd = socket->fd;
	}
	socket->peer = peer;
	list_remove(&socket->node);
	list_append(&peer->sockets, &socket->node);
	return 0;
}

static int take_hello(struct peer_socket *socket, const struct notice *notice)
{
	int err;

	if (notice->format != LINK_FORMAT) {
		log_warn("refusing a process that runs another release of urcm: the two must have "
			 "the same link format");
		return -EPROTO;
	}
	if (!slot_is_valid(notice->slot) || !is_credible(socket->fd, notice->slot))
		return -EPROTO;
	data_shards_lock();
	lock_take(&peers_lock);
	err = join_peer(socket, notice->slot);
	lock_release(&peers_lock);
	data_shards_unlock();
	return err;
}

/* @fd came with the notice, or is the error that says why none did. */
static int take_notice(struct peer_socket *socket, const struct notice *notice, int fd)
{
	struct shard *shard;
	int err;

	if (!socket->peer)
		return take_hello(socket, notice);
	if (notice->from > SHARD_COUNT || notice->to > SHARD_COUNT)
		return -EPROTO;
	shard = &shards[notice->to];
	shard_lock_too(shard);
	err = polling_start(shard) ?: link_take_notice(shard, socket->peer, notice, fd);
	loop_serve_soon(shard);
	shard_unlock_too(shard);
	return err;
}

/*
 * Notices are only peeked at first. One that we lack the memory or the descriptor for stays in the
 * socket, to be tried again. Returns 1 if more may be waiting, and -ECONNRESET after the last.
 */
static int read_some_notices(struct peer_socket *socket)
{
	struct notice notices[NOTICES_PER_READ];
	int fd, size = fd_peek(socket->fd, notices, sizeof(notices), &fd), err = 0;
	size_t count = size / sizeof(*notices), done = 0;

	/*
	 * The peer has closed a socket with our notices unread, so its links may lack their rings.
	 */
	if (size == -ECONNRESET && socket->peer)
		sys_own(shutdown, socket->peer->fd, SHUT_RDWR);
	if (size <= 0)
		return size == -EAGAIN ? 0 : -ECONNRESET;
	if (size % sizeof(*notices))
		err = -EPROTO;
	/* The kernel ends a read after the bytes that came with a descriptor. */
	while (!err && done < count &&
	       !(err = take_notice(socket, &notices[done], done + 1 == count ? fd : -EPROTO)))
		done++;
	if (fd >= 0)
		sys(close, fd);
	if (done)
		sys(recvfrom, socket->fd, notices, done * sizeof(*notices), 0, NULL, NULL);
	return err ? err : fd >= 0 || count == NOTICES_PER_READ;
}

static int read_notices(struct peer_socket *socket)
{
	int result = 1;

	for (int i = 0; i < READS_PER_TURN && result > 0; i++)
		result = read_some_notices(socket);
	return MIN(result, 0);
}

static void read_each(struct list *sockets)
{
	list_for_each_entry(struct peer_socket, socket, sockets, node)
		if (descriptor_is_ours(socket->fd))
			read_notices(socket);
}

/* Some may be on a second socket, which we have yet to accept. */
void peers_catch_up(uint16_t slot)
{
	name_accept(&listener);
	read_each(&strangers);
	if (peers_at(slot))
		read_each(&peers_at(slot)->sockets);
}

/* Its data is received before its CM messages, and both before the CM hears of its death. */
static void see_off(struct peer *peer)
{
	uint16_t slot = peer->slot;

	peers_catch_up(slot);
	for_each_shard(shard) {
		shard_lock_too(shard);
		links_each(shard, slot, link_drain);
		shard_unlock_too(shard);
	}
	data_shards_lock();
	for_each_shard(shard)
		links_each(shard, slot, link_close);
	slots_forget(slot);
	lock_take(&peers_lock);
	free_peer(peer);
	lock_release(&peers_lock);
	data_shards_unlock();
	log_debug("the process in slot %u has gone", slot);
	process_peer_gone(&(struct path){ .peer = slot });
}

/* Doorbells may be stuck behind the notice that has to wait, so all links are looked at. */
static void wait_out_shortage(struct peer_socket *socket, int err)
{
	if (!socket->has_warned)
		log_warn("cannot accept a link from another process for now: %s", error_text(err));
	socket->has_warned = true;
	watch_rest(socket->watch);
	for_each_shard(shard) {
		shard_lock_too(shard);
		if (socket->peer && shard->alarm) {
			links_each(shard, socket->peer->slot, link_answer_doorbell);
			loop_serve_soon(shard);
		}
		shard_unlock_too(shard);
	}
}

static void socket_ready(void *owner)
{
	struct peer_socket *socket = owner;
	int err = read_notices(socket);
	bool is_kept = socket->peer && socket->peer->fd == socket->fd;

	if (!err || err == -EAGAIN)
		return;
	if (err != -ECONNRESET && err != -EPROTO && (!is_kept || is_open(socket->fd))) {
		wait_out_shortage(socket, err);
	} else if (is_kept) {
		if (err == -EPROTO)
			peer_break_off(socket->peer);
		see_off(socket->peer);
	} else {
		lock_take(&peers_lock);
		close_socket(socket);
		lock_release(&peers_lock);
	}
}

/* Starting and stopping */

static void accept_socket(struct name *name, int fd)
{
	int err;

	lock_take(&peers_lock);
	err = open_socket(fd, NULL);
	lock_release(&peers_lock);
	if (err)
		log_warn("cannot accept another process's socket: %s",
			 err == -EMLINK ? "there are too many" : error_text(err));
}

static int listen_at(uint16_t slot)
{
	return name_hold(&listener, name_format("process/%u", slot).text, accept_socket);
}

int peers_start(void)
{
	if (home_slot)
		return 0;
	links_epoch = random_u32();
	return polling_start(control_shard) ?: slots_claim_home(listen_at);
}

void peers_stop(void)
{
	for_each_shard(shard)
		links_close(shard);
	lock_take(&peers_lock);
	close_sockets(&strangers);
	for (unsigned slot = 0; socket_count && slot < SLOT_COUNT; slot++)
		if (peers[slot])
			free_peer(peers[slot]);
	lock_release(&peers_lock);
	name_release(&listener);
	slots_release();
}
