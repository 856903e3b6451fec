/*
 * A peer process that does what it likes with its socket, its ring and its board, and with our
 * side of the link. It talks to a QP that has requests of its own out.
 */
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "../setup.h"
#include "base/fd_passing.h"
#include "carrier/shm/board.h"
#include "carrier/shm/peers.h"
#include "carrier/shm/records.h"
#include "carrier/shm/slots.h"
#include "input.h"

enum { SIZE = 6000, MOST_PAYLOAD = 4096, SPAN = 2048 };

static struct ibv_pd *pd;
static struct ibv_cq *cq;
static struct ibv_qp *qp;
static struct ibv_mr *mr; /* exactly as large as its allocation, so a stray byte is seen */

/* The peer's. */
static uint16_t slot;
static uint32_t peer_qpn;
static int socket_fd;
static struct shared *its_link;
static struct ring its_ring;
static struct board_memory *its_board;

static unsigned completions, claims, own_board_hits;

static void check_reach(void)
{
	fprintf(stderr, "%u completions, %u claims on the peer's board, %u changes to ours\n",
		completions, claims, own_board_hits);
	MUST(completions && claims && own_board_hits);
}

static void start(void)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_context *context = ibv_open_device(*devices);

	pd = ibv_alloc_pd(context);
	cq = ibv_create_cq(context, 64, NULL, ibv_create_comp_channel(context), 0);
	MUST(!fcntl(cq->channel->fd, F_SETFL, O_NONBLOCK));
	mr = ibv_reg_mr(pd, calloc(1, SIZE), SIZE,
			IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ);
	ibv_free_device_list(devices);
	atexit(check_reach);
}

static void catch_up(void)
{
	control_lock();
	peers_catch_up(slot);
	control_unlock();
}

static void notify(struct input *input, enum notice_kind kind, int fd)
{
	struct notice notice = { LINK_FORMAT, slot, kind };

	damage(input, (uint8_t *)&notice, sizeof(notice));
	if (fd >= 0)
		fd_send(socket_fd, &notice, sizeof(notice), fd);
	else
		send(socket_fd, &notice, sizeof(notice), MSG_NOSIGNAL);
	catch_up();
}

/* What is accepted must bear being touched, whatever its sender does to the file next. */
static void *share(struct input *input, enum notice_kind kind, size_t size)
{
	int fd = memfd_create("fuzz", MFD_ALLOW_SEALING);
	void *memory;

	MUST(!ftruncate(fd, size - take(input, 1)));
	fcntl(fd, F_ADD_SEALS, (F_SEAL_SEAL | F_SEAL_SHRINK | F_SEAL_GROW) ^ take(input, 1));
	notify(input, kind, take(input, 1) ? socket_fd : fd);
	memory = ftruncate(fd, 0) ? mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0)
				  : MAP_FAILED;
	if (memory == MAP_FAILED)
		memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1,
			      0);
	MUST(!close(fd));
	return memory;
}

static void connect_peer(struct input *input)
{
	qp = ibv_create_qp(pd, &(struct ibv_qp_init_attr){ .send_cq = cq,
							   .recv_cq = cq,
							   .cap = { 16, 16, 1, 1 },
							   .qp_type = IBV_QPT_RC,
							   .sq_sig_all = true });
	slot = home_slot == 1 ? 2 : 1;
	peer_qpn = slot << QPN_INDEX_BITS;
	socket_fd = name_connect(name_format("process/%u", home_slot).text);
	notify(input, NOTICE_HELLO, -1);
	its_link = share(input, NOTICE_RING, sizeof(*its_link));
	its_ring = (struct ring){ &its_link->ring };
	its_board = share(input, NOTICE_BOARD, sizeof(*its_board));
	MUST(setup_start_qp(qp, (struct ibv_qp_attr){ .dest_qp_num = peer_qpn,
						      .qp_access_flags = IBV_ACCESS_REMOTE_WRITE |
									 IBV_ACCESS_REMOTE_READ,
						      .max_rd_atomic = 4,
						      .max_dest_rd_atomic = 4,
						      .timeout = 20 }));
}

static void disconnect_peer(void)
{
	MUST(!close(socket_fd) && !ibv_destroy_qp(qp));
	while (LOCKED(peers_at(slot) != NULL))
		sched_yield();
	MUST(!munmap(its_link, sizeof(*its_link)) && !munmap(its_board, sizeof(*its_board)));
}

/* The steps that the input chooses from */

static void write_packet(struct input *input)
{
	struct packet packet = { .dest_qpn = qp->qp_num, .rkey = mr->rkey };
	unsigned kind = RECORD_PACKET + take(input, 1) % 4;
	size_t path_size = kind == RECORD_PACKET ? 0 : sizeof(struct path), size;
	uint8_t *bytes;

	packet.opcode = take(input, 1) % 32;
	packet.syndrome = take(input, 1);
	packet.psn = (int8_t)take(input, 1) & PSN_MASK;
	packet.address = (uintptr_t)mr->addr + (int16_t)take(input, 2);
	packet.dma_length = take(input, 2);
	packet.length = take(input, 2) % (MOST_PAYLOAD + 1);
	size = path_size + packet_size(&packet);
	if (!ring_has_room(&its_ring, size, 0))
		return;
	bytes = ring_reserve(&its_ring, size, 0);
	packet_encode(&packet, bytes + path_size);
	damage(input, bytes, size);
	ring_commit(&its_ring, kind, size);
}

static void write_anything(struct input *input)
{
	take_bytes(input, &its_link->ring.data[its_ring.position % (RING_SIZE - SPAN)],
		   take(input, 1));
	damage(input, (uint8_t *)its_link, offsetof(struct shared, ring.data));
}

/* The peer shows an armed CQ, for our next packet to claim. */
static void offer_arming(struct input *input)
{
	struct board_entry entry = { .shown = its_board->cqs };
	struct link *link;

	shard_lock(shards);
	board_show_qp(&(struct board){ its_board }, peer_qpn, take(input, 1) & 1, 0, &entry);
	board_show(&entry, BOARD_ARMED);
	damage(input, (uint8_t *)its_board->qps, sizeof(its_board->qps[0]));
	damage(input, (uint8_t *)its_board->cqs, sizeof(its_board->cqs[0]));
	link = link_find(shards, shard_address(slot, 0));
	if (link && link->ours) {
		link->ours->reader.mask = DOORBELL_ACTIVE;
		damage(input, (uint8_t *)link->ours, offsetof(struct shared, ring.data));
	}
	shard_unlock(shards);
}

static void change_our_board(struct input *input)
{
	shard_lock(shards);
	if (shards->board) {
		shards->board->memory->has_unsent = take(input, 1);
		damage(input, (uint8_t *)shards->board->memory->cqs, sizeof(struct board_cq));
		own_board_hits++;
	}
	shard_unlock(shards);
}

static void ring_doorbell(struct input *input)
{
	notify(input, NOTICE_DOORBELL, -1);
}

static void post_work(struct input *input)
{
	uint32_t length = take(input, 2) % SIZE;
	struct ibv_sge sge = { (uintptr_t)mr->addr + SIZE - length, length, mr->lkey };
	bool was_armed = its_board->cqs[0].arming == BOARD_ARMED;

	ibv_post_recv(qp, &(struct ibv_recv_wr){ .sg_list = &sge, .num_sge = 1 }, NULL);
	ibv_post_send(qp, &(struct ibv_send_wr){ 0, NULL, &sge, 1, take(input, 1) % 5 }, NULL);
	claims += was_armed && its_board->cqs[0].arming != BOARD_ARMED;
}

static void take_completions(struct input *input)
{
	struct ibv_cq *unused;
	struct ibv_wc wc;

	while (ibv_poll_cq(cq, 1, &wc) > 0)
		completions += !wc.status;
	while (!ibv_get_cq_event(cq->channel, &unused, &(void *){ NULL }))
		ibv_ack_cq_events(cq, 1);
	MUST(!ibv_req_notify_cq(cq, 0));
}

void fuzz(struct input *input)
{
	static void (*const steps[])(struct input * input) = { post_work,	 write_packet,
							       take_completions, offer_arming,
							       change_our_board, write_anything,
							       ring_doorbell };

	if (!pd)
		start();
	connect_peer(input);
	for (int i = 0; i < 32 && input->left; i++)
		steps[take(input, 1) % ARRAY_SIZE(steps)](input);
	take_completions(input);
	disconnect_peer();
}
