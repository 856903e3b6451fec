#include "unit/board_model.h"

#include <stdlib.h>
#include <string.h>

#include "base/descriptor.h"
#include "carrier/shm/wake.h"
#include "runtime/polling.h"
#include "verbs/calls.h"
#include "verbs/direct_wake.h"

enum { QPN = 0x1001 };

struct board_world world;
struct soft_cq owner_cq;
unsigned ended_armings;

static struct shard *const owner = shards;
static struct board board;
static struct peer same_user = { .is_own_user = true, .fd = -1 };
static struct soft_channel channel;
static struct soft_qp qp;
static struct link incoming[PEER_COUNT];
static bool has_qp;
static uint64_t time_ns;

static struct sender {
	struct shard shard;
	struct link link;
} peers[PEER_COUNT];

/* The token socket, in place of runtime/token.c. A real one stands in for the descriptor. */

#define READ(word) model_read(&world.socket.word, sizeof(uint64_t))
#define WRITE(word, value) model_write(&world.socket.word, sizeof(uint64_t), value)

int token_open_socket(void)
{
	static int fd;

	if (!fd)
		fd = descriptor_adopt(sys(socket, AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK, 0));
	return fd;
}

int token_open_sender(void)
{
	return token_open_socket();
}

/* As on Linux, disconnecting discards the tokens that are queued. */
int token_admit_others(int fd, struct token_address *address)
{
	model_step();
	WRITE(admits_others, true);
	WRITE(count, 0);
	address->name = 1;
	return 0;
}

int token_shut_out_others(int fd, struct token_address *address)
{
	model_step();
	WRITE(admits_others, false);
	address->name = 0;
	return 0;
}

int token_send(int fd, const struct token_address *address)
{
	const struct token *token = &address->token;
	uint64_t count = (model_step(), world.socket.count);

	if (token->key && (!READ(admits_others) || READ(refusal)))
		return world.socket.refusal ? -(int)world.socket.refusal : -EPERM;
	WRITE(tokens[count], (uint64_t)token->key << 32 | token->serial);
	WRITE(count, count + 1);
	return 0;
}

int token_take(int fd, struct token *token)
{
	uint64_t count = (model_step(), READ(count)), first = READ(tokens[0]);

	if (!count)
		return -EAGAIN;
	*token = (struct token){ .key = first >> 32, .serial = (uint32_t)first };
	for (uint64_t i = 0; i < count; i++)
		WRITE(tokens[i], world.socket.tokens[i + 1]);
	WRITE(count, count - 1);
	return 0;
}

/* The owner's links and transport, where each packet adds a completion */

static void complete(void)
{
	if (!has_qp || !owner_cq.arming)
		return;
	ended_armings++;
	channel_notify(&owner_cq);
}

static bool receive(struct shard *shard)
{
	list_for_each_entry(struct link, link, &owner->links, in_all) {
		if (ring_read(&link->in, &(struct ring_record){ 0 }) > 0) {
			complete();
			ring_release(&link->in);
		}
	}
	return false;
}

static bool set_doorbell_mask(struct shard *shard, unsigned mask)
{
	bool has_records = false;

	list_for_each_entry(struct link, link, &owner->links, in_all)
		has_records |= doorbell_set_mask(&link->theirs->reader, NULL,
						 mask | DOORBELL_ACTIVE, &link->in);
	return has_records;
}

/* The steps */

void owner_answer_doorbells(void)
{
	shard_lock(owner);
	set_doorbell_mask(owner, 0);
	board_review_unsent(&board);
	polling_catch_up(owner);
	shard_unlock(owner);
}

void owner_receive(void)
{
	shard_lock(owner);
	polling_catch_up(owner);
	shard_unlock(owner);
}

void owner_let_time_pass(void)
{
	time_ns += NS_PER_S;
	shard_lock(owner);
	timers_expire(&owner->timers);
	shard_unlock(owner);
}

void owner_destroy_qp(void)
{
	shard_lock(owner);
	direct_wake_hide_qp(&qp);
	has_qp = false;
	shard_unlock(owner);
}

void owner_destroy_cq(void)
{
	control_lock();
	channel_leave(&owner_cq);
	control_unlock();
}

void owner_notice_death(unsigned peer)
{
	owner_receive();
	list_remove(&incoming[peer].in_all);
}

/* As the carrier's commit function and the flush after it. The peer's timers never get to run. */
void peer_send(unsigned peer)
{
	struct link *link = &peers[peer].link;
	bool is_woken;

	ring_reserve(&link->out, 8, 0);
	ring_commit(&link->out, 1, 8);
	is_woken = wake_program(link, &(struct board_packet){ QPN, .queue = BOARD_RECEIVES });
	if (doorbell_is_due(&link->ours->reader, is_woken ? 0 : TRAFFIC_AWAITED, NULL))
		wake_loop(link);
	model_step();
}

bool peer_has_rung(unsigned peer)
{
	return world.links[peer].reader.mask == TRAFFIC_ALL;
}

bool peer_is_unread(unsigned peer)
{
	return incoming[peer].in.position != peers[peer].link.out.position;
}

/* Starting and ending */

static uint64_t now_ns(void)
{
	return time_ns;
}

static void start_peer(unsigned index)
{
	struct shared *shared = &world.links[index];
	struct sender *peer = &peers[index];

	memset(shared, 0, offsetof(struct shared, ring.data) + 1024);
	shared->reader.mask = DOORBELL_ACTIVE;
	incoming[index] =
		(struct link){ .peer = &same_user, .theirs = shared, .in.memory = &shared->ring };
	list_append(&owner->links, &incoming[index].in_all);
	shard_init(&peer->shard, 0);
	peer->shard.token_fd = token_open_sender();
	peer->link = (struct link){ .shard = &peer->shard,
				    .peer = &same_user,
				    .ours = shared,
				    .out = { &shared->ring, .cleared = 1024 },
				    .their_board = &world.board };
}

static void start_owner(void)
{
	polling_ops = (struct polling_ops){ receive, set_doorbell_mask };
	for (unsigned i = 0; i <= SHARD_COUNT; i++)
		shard_init(&shards[i], i);
	owner->timers.now_ns = now_ns;
	board = (struct board){ &world.board };
	owner->board = &board;
	channel = (struct soft_channel){ .has_had_event = true };
	owner_cq = (struct soft_cq){ .ibv.channel = &channel.ibv, .shard = owner };
	qp.first.ibv.recv_cq = &owner_cq.ibv;
	qp.core.endpoint.shard = owner;
	qp.core.domain.qpn = QPN;
	has_qp = true;
}

void world_start(void)
{
	if (channel.events)
		list_remove(&channel.events->in_all);
	free(channel.events);
	world.socket = (struct token_socket){ 0 };
	world.board.has_unsent = 0;
	ended_armings = 0;
	start_owner();
	for (unsigned i = 0; i < PEER_COUNT; i++)
		start_peer(i);

	control_lock();
	event_queue_open(&owner->events_lock, &channel.ibv.fd, &channel.events);
	shard_lock(owner);
	channel.events->owner = &channel;
	channel_join(&owner_cq);
	shard_unlock(owner);
	control_unlock();

	/* A CQ gets its place when it is first armed. */
	soft_req_notify_cq(&owner_cq.ibv, true);
	owner_cq.arming = CQ_UNARMED;
	board_show(&owner_cq.on_board, BOARD_UNARMED);
	board_show_qp(&board, QPN, BOARD_RECEIVES, 0, &owner_cq.on_board);
}
