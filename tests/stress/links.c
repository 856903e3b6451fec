/* What a process spends on its peers: descriptors, slots and shared memory. */
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include "api/pair.h"
#include "api/process.h"
#include "carrier/shm/peers.h"
#include "carrier/shm/shm.h"
#include "ledger.h"

/* Each of a process's shards has a QP for each shard of its peer. */
static struct ibv_qp *qps[SHARD_COUNT][SHARD_COUNT];

static void create_qps(void)
{
	open_node(&near);
	for (int vector = 0; vector < SHARD_COUNT; vector++) {
		near.cq = ibv_create_cq(near.context, DEPTH, NULL, NULL, vector);
		for (int i = 0; i < SHARD_COUNT; i++) {
			create_qp(&near, IBV_QPT_RC, 0);
			qps[vector][i] = near.qp;
		}
	}
}

static void keep_step(int peer)
{
	tell(peer, 0);
	hear(peer);
}

/* Makes "far" stand for the peer's memory. */
static void swap_keys(int peer)
{
	static struct ibv_mr mr;

	tell(peer, (uintptr_t)near.memory);
	tell(peer, near.mr->rkey);
	far = (struct node){ .memory = (uint8_t *)(uintptr_t)hear(peer), .mr = &mr };
	mr.rkey = hear(peer);
}

static void connect_qps(int peer)
{
	swap_keys(peer);
	for (int ours = 0; ours < SHARD_COUNT; ours++)
		for (int theirs = 0; theirs < SHARD_COUNT; theirs++)
			tell(peer, qps[ours][theirs]->qp_num);
	for (int theirs = 0; theirs < SHARD_COUNT; theirs++)
		for (int ours = 0; ours < SHARD_COUNT; ours++)
			aim(qps[ours][theirs], hear(peer));
	keep_step(peer);
}

static void write_by(struct ibv_qp *qp, uint32_t length)
{
	perform(&(struct node){ .cq = qp->send_cq, .qp = qp }, request(IBV_WR_RDMA_WRITE, length),
		IBV_WC_SUCCESS);
}

static void write_by_all(uint32_t length)
{
	for (int i = 0; i < SHARD_COUNT * SHARD_COUNT; i++)
		write_by(qps[i / SHARD_COUNT][i % SHARD_COUNT], length);
}

/* Until the loop has closed it, a socket that has been given up still has its number. */
static void await_descriptors(int count)
{
	for (int ms = 0; ms < PATIENCE_MS && count_descriptors() != count; ms++)
		usleep(1000);
	ck_assert_int_eq(count_descriptors(), count);
}

enum { ONE_DIALS, BOTH_DIAL, BOTH_DIAL_WITHOUT_MEMORY, WAYS_TO_DIAL };

static bool has_offered_ring(uint16_t slot)
{
	const struct link *link;
	bool has_offered;

	shard_lock(shards);
	link = link_find(shards, shard_address(slot, 0));
	has_offered = link && link->ours;
	shard_unlock(shards);
	return has_offered;
}

/* The lower slot cannot accept the socket that the higher has given up, with its rings in it. */
static void lose_second_socket(int peer, uint16_t slot)
{
	if (slot < home_slot)
		peers_catch_up(slot);
	keep_step(peer);
	ledger_starve(slot > home_slot);
	control_unlock();
	for (int ms = 0; ms < PATIENCE_MS && has_offered_ring(slot); ms++)
		usleep(1000);
	ledger_starve(false);
	ck_assert(!has_offered_ring(slot));
	keep_step(peer);
}

/* While it holds the control lock, a process cannot see that its peer has connected to it. */
static void dial_unaware(int peer, bool lacks_memory)
{
	uint16_t slot;

	tell(peer, home_slot);
	slot = hear(peer);
	control_lock();
	keep_step(peer);
	for_each_data_shard(shard) {
		shard_lock(shard);
		ck_assert_int_eq(link_to(shard, shard_address(slot, 0), &(struct link *){ NULL }),
				 0);
		shard_unlock(shard);
	}
	keep_step(peer);
	if (lacks_memory)
		lose_second_socket(peer, slot);
	else
		control_unlock();
}

static void talk_on_every_vector(int peer, uint16_t way)
{
	int before;

	create_qps();
	for (int vector = 0; vector < SHARD_COUNT; vector++)
		ck_assert_uint_eq(slot_of_qpn(qps[vector][0]->qp_num), home_slot);
	settle();
	before = count_descriptors();
	keep_step(peer);
	if (way != ONE_DIALS)
		dial_unaware(peer, way == BOTH_DIAL_WITHOUT_MEMORY);
	connect_qps(peer);
	write_by_all(100);
	await_descriptors(before + 1);
	write_by_all(100);
	keep_step(peer);
}

LOOP_TEST(a_process_needs_one_slot_and_one_descriptor_for_each_peer, WAYS_TO_DIAL)
{
	struct process peer = spawn(talk_on_every_vector, _i);

	talk_on_every_vector(peer.fd, _i);
	join(peer);
}

/* A peer that only answers has all of our rings mapped, and ACKs in its own. */
static void answer(int peer, uint16_t unused)
{
	create_qps();
	connect_qps(peer);
	hear(peer);
}

/* Counts the rings that we write, by the pages of theirs that exist. */
static unsigned count_rings_above(unsigned most_kib)
{
	unsigned count = 0;

	for_each_data_shard(shard) {
		shard_lock(shard);
		list_for_each_entry(struct link, link, &shard->links, in_all) {
			unsigned char is_resident[sizeof(struct shared) / 4096 + 1] = { 0 };
			unsigned kib = 0;

			assert_ok(mincore(link->ours, sizeof(struct shared), is_resident));
			for (int i = 0; i < COUNT(is_resident); i++)
				kib += (is_resident[i] & 1) * getpagesize() / 1024;
			count += kib > most_kib;
		}
		shard_unlock(shard);
	}
	return count;
}

TEST(busy_links_share_a_bound_and_idle_ones_give_their_memory_back)
{
	struct process peer = spawn(answer, 0);

	create_qps();
	connect_qps(peer.fd);
	write_by_all(8);
	stop(peer);
	for (int i = 0; i < SHARD_COUNT * SHARD_COUNT; i++)
		post(&(struct node){ .qp = qps[i / SHARD_COUNT][i % SHARD_COUNT] },
		     request(IBV_WR_RDMA_WRITE, MEMORY_SIZE));
	ck_assert_uint_eq(count_rings_above(256), 32);

	assert_ok(kill(peer.pid, SIGCONT));
	for (int i = 0; i < SHARD_COUNT * SHARD_COUNT; i++)
		completion(qps[i / SHARD_COUNT][0]->send_cq, IBV_WC_SUCCESS);
	for (int ms = 0; ms < PATIENCE_MS && count_rings_above(64); ms++)
		usleep(1000);
	ck_assert_uint_eq(count_rings_above(64), 0);
	write_by_all(MEMORY_SIZE);
	tell(peer.fd, 0);
	join(peer);
}

static void connect_near(int peer)
{
	swap_keys(peer);
	tell(peer, near.qp->qp_num);
	aim(near.qp, hear(peer));
	keep_step(peer);
	write_by(near.qp, 100);
	keep_step(peer);
}

static void send_when_told(int peer, uint16_t unused)
{
	create_qp(&near, IBV_QPT_RC, 0);
	connect_near(peer);
	hear(peer);
	post(&near, request(IBV_WR_SEND, 8));
	tell(peer, 0);
	hear(peer);
}

/* The peer writes as if it had yet to see our new mask, and nothing else reads the ring. */
TEST(a_record_that_comes_as_steady_polling_ends_is_found)
{
	struct process peer = spawn(send_when_told, 0);
	unsigned steady = TRAFFIC_AWAITED | DOORBELL_STEADY;
	struct link *link;

	open_node(&near);
	near.cq =
		ibv_create_cq(near.context, DEPTH, NULL, ibv_create_comp_channel(near.context), 0);
	create_qp(&near, IBV_QPT_RC, 0);
	connect_near(peer.fd);
	receive_at(&near, 0, 8);
	ck_assert(!ibv_req_notify_cq(near.cq, 0));
	settle();
	shard_lock(shards);
	link = container_of(shards->active_links.next, struct link, in_active);
	links_set_mask(shards, steady);
	ck_assert(!links_set_mask(shards, 0));
	link->theirs->reader.mask = steady;
	keep_step(peer.fd);
	shard_unlock(shards);
	ck_assert(is_readable(near.cq->channel->fd, PATIENCE_MS));
	tell(peer.fd, 0);
	join(peer);
}

enum { ROUND_TRIPS = 3000, REPLY_OFFSET = 64 };

static void write_number(uint64_t number)
{
	struct ibv_send_wr *wr = request(IBV_WR_RDMA_WRITE, sizeof(number));

	memcpy(near.memory, &number, sizeof(number));
	wr->wr.rdma.remote_addr += REPLY_OFFSET;
	perform(&near, wr, IBV_WC_SUCCESS);
}

static void watch_for_number(uint64_t number)
{
	while (*(volatile uint64_t *)(near.memory + REPLY_OFFSET) != number)
		sched_yield();
}

static void reply_to_all_but_the_last(int peer, uint16_t unused)
{
	create_qp(&near, IBV_QPT_RC, 0);
	connect_near(peer);
	for (uint64_t i = 1; i < ROUND_TRIPS; i++) {
		watch_for_number(i);
		write_number(i);
	}
	watch_for_number(ROUND_TRIPS);
	hear(peer);
}

TEST(a_write_completes_even_if_the_usual_reply_does_not_come)
{
	struct process peer = spawn(reply_to_all_but_the_last, 0);

	create_qp(&near, IBV_QPT_RC, 0);
	connect_near(peer.fd);
	for (uint64_t i = 1; i < ROUND_TRIPS; i++) {
		write_number(i);
		watch_for_number(i);
	}
	write_number(ROUND_TRIPS);
	tell(peer.fd, 0);
	join(peer);
}

static void talk_from_an_extra_slot(int peer, uint16_t unused)
{
	do
		create_qp(&near, IBV_QPT_RC, 0);
	while (slot_of_qpn(near.qp->qp_num) == home_slot);
	connect_near(peer);
}

TEST(qps_in_extra_slots_find_each_other)
{
	struct process peer = spawn(talk_from_an_extra_slot, 0);

	talk_from_an_extra_slot(peer.fd, 0);
	join(peer);
}
