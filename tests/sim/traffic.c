/* A message's length and bytes follow from its QP and number, so a receiver can check both. */
#include "transport/fast_path.h"
#include "transport/migration.h"
#include "transport/work.h"
#include "world.h"

enum {
	MAX_QPS = 1 << 16,
	LIBRARY = -1, /* stands for a message's number */
	ALL_ACCESS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ |
		     IBV_ACCESS_REMOTE_ATOMIC,
};

/* By QP number. None is used twice in a run, so this outlives each QP. */
static struct account {
	struct end *end;
	uint32_t messages_received, atomics_posted;
} accounts[MAX_QPS];
static uint32_t next_qpn;

static uint8_t reserved[PACKET_MAX_HEADERS + SEGMENT];

static uint32_t mix(uint32_t qpn, uint32_t message)
{
	return (qpn * UINT32_C(0x9e3779b1) + message) * UINT32_C(0x85ebca6b) >> 8;
}

static uint32_t length_of(uint32_t qpn, uint32_t message)
{
	return mix(qpn, message) / 4 % (mix(qpn, message) % 4 ? 4 * SEGMENT : LONGEST);
}

static void fill(uint8_t *bytes, uint32_t length, uint32_t qpn, uint32_t message)
{
	for (uint32_t i = 0; i < length; i++)
		bytes[i] = mix(qpn, message) + i + i / SEGMENT;
}

static bool holds(const uint8_t *bytes, uint32_t length, uint32_t qpn, uint32_t message)
{
	uint8_t expected[LONGEST];

	fill(expected, length, qpn, message);
	return memcmp(bytes, expected, length) == 0;
}

static uint32_t key_of(uint32_t qpn)
{
	return qpn << 8;
}

static struct end *end_of(struct qp *qp)
{
	return container_of(qp, struct end, qp);
}

struct end *traffic_peer(const struct end *end)
{
	return accounts[end->conn.remote.qpn].end;
}

/* The carrier */

/* Some QPs go without, as they do on a link. Only those take the fast path. */
struct cwnd *traffic_cwnd(struct end *end, uint32_t qpn, const struct path *path)
{
	return qpn % 3 ? network_cwnd(end->host, path) : NULL;
}

static bool is_in_fast_path;

static void wake(struct qp *qp)
{
	end_of(qp)->is_awake = true;
}

/* Refusing now and then mixes the fast path with the general one. */
static int reserve(struct endpoint *sender, struct outgoing *out)
{
	out->room = (struct room){ reserved };
	if (sim_random(8))
		return 0;
	wake(container_of(sender, struct qp, endpoint));
	return -EAGAIN;
}

static void commit(struct endpoint *sender, const struct outgoing *out)
{
	struct qp *qp = container_of(sender, struct qp, endpoint);
	const struct packet *packet = out->packet;

	narrate("qp %u: opcode %d, psn %#x", qp->domain.qpn, packet->opcode, packet->psn);
	tally.wraps += packet->psn == 0;
	tally.fast_sends += is_in_fast_path && packet->opcode == OP_SEND_ONLY_IMM;
	tally.fast_writes += is_in_fast_path && packet->opcode == OP_WRITE_ONLY_IMM;
	tally.fast_reads += is_in_fast_path && packet->opcode == OP_READ_ONLY;
	network_send(end_of(qp)->host, &qp->path, false, reserved, out->size);
}

static bool is_in_transit(struct endpoint *sender, uint32_t qpn, uint64_t psn)
{
	return false;
}

/* These two try the fast path themselves, as the transport would, to count what it takes. */
void traffic_transmit(struct end *end)
{
	is_in_fast_path = true;
	fast_path_transmit(&end->qp);
	is_in_fast_path = false;
	qp_transmit(&end->qp);
}

static void deliver(struct qp *qp, const struct packet *packet, const struct path *from)
{
	bool is_taken;

	is_in_fast_path = true;
	is_taken = fast_path_receive(qp, packet);
	is_in_fast_path = false;
	if (!is_taken)
		qp_receive(qp, packet, from);
}

void traffic_receive(struct host *host, const uint8_t *bytes, size_t size, const struct path *from)
{
	struct packet packet;
	struct end *end;

	REQUIRE(packet_decode(&packet, bytes, size), "what is sent is well formed");
	end = accounts[packet.dest_qpn].end;
	if (end && end->host == host &&
	    (path_same_peer(&end->qp.path, from) ||
	     migration_is_requested(&end->qp, &packet, from)))
		deliver(&end->qp, &packet, from);
}

/* Completions */

static void check_failure(const struct end *end, enum ibv_wc_status status)
{
	const struct end *peer = traffic_peer(end);
	bool is_protected;

	if (status == IBV_WC_WR_FLUSH_ERR)
		return;
	REQUIRE(status == IBV_WC_RETRY_EXC_ERR, "correct requests are not refused");
	/*
	 * Once a connection has ended, its CM no longer brings a QP back from a path that is down.
	 */
	is_protected = end->is_protected && end->conn.state == CM_ESTABLISHED && peer &&
		       peer->conn.state == CM_ESTABLISHED;
	REQUIRE(network.was_ever_cut || (network.was_ever_down && !is_protected) || !peer ||
			peer->qp.attr.qp_state != IBV_QPS_RTS,
		"a QP does not give up on a peer that it can reach");
	tally.give_ups++;
}

static void complete_send(struct qp *qp, const struct ibv_wc *wc)
{
	struct end *end = end_of(qp);
	const struct posted *posted = &end->posted[wc->wr_id % DEPTH];
	const uint8_t *bytes = end->memory.outgoing[wc->wr_id % DEPTH];
	const struct end *peer = traffic_peer(end);
	uint32_t peer_qpn = end->conn.remote.qpn;

	REQUIRE(wc->wr_id == end->sends_done++, "each request completes once, and in order");
	/* The program may now use the buffer for something else. */
	if (posted->opcode != IBV_WR_RDMA_READ && posted->opcode != IBV_WR_ATOMIC_FETCH_AND_ADD)
		memset(end->memory.outgoing[wc->wr_id % DEPTH], 0, posted->length);
	if (!wc->status && peer && peer->conn.alternate.is_loaded && end->conn.alternate.is_loaded)
		end->is_protected = true;
	if (wc->status) {
		check_failure(end, wc->status);
	} else if (posted->opcode == IBV_WR_RDMA_READ) {
		REQUIRE(holds(bytes, posted->length, peer_qpn, LIBRARY), "what is read is intact");
		tally.reads++;
	} else if (posted->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
		REQUIRE(memcmp(bytes, &(uint64_t){ end->atomics_done++ }, sizeof(uint64_t)) == 0,
			"an atomic executes once");
		tally.atomics++;
	} else if (posted->opcode == IBV_WR_RDMA_WRITE) {
		REQUIRE(!peer || peer->memory.stamp > wc->wr_id, "what has succeeded has arrived");
	} else {
		REQUIRE(accounts[peer_qpn].messages_received > posted->message,
			"what has succeeded has arrived");
	}
}

static void complete_recv(struct qp *qp, const struct ibv_wc *wc, bool solicited)
{
	struct end *end = end_of(qp);
	uint32_t message = end->recvs_done++, peer_qpn = end->conn.remote.qpn;
	uint8_t(*places)[LONGEST] =
		wc->opcode == IBV_WC_RECV ? end->memory.received : end->memory.written;

	REQUIRE(wc->wr_id == message, "each receive completes once, and in order");
	if (wc->status == IBV_WC_WR_FLUSH_ERR)
		return;
	REQUIRE(!wc->status && wc->imm_data == message, "data arrives once, and in order");
	REQUIRE(wc->byte_len == length_of(peer_qpn, message) &&
			holds(places[message % DEPTH], wc->byte_len, peer_qpn, message),
		"data arrives intact");
	accounts[qp->domain.qpn].messages_received++;
	tally.messages++;
}

static void raise_event(struct qp *qp, enum ibv_event_type event)
{
	REQUIRE(event == IBV_EVENT_PATH_MIG, "a correct peer causes no error event");
	narrate("qp %u: migrates to network %u", qp->domain.qpn, network_of(&qp->path));
	end_of(qp)->has_migrated = true;
	tally.migrations++;
}

static void trace(struct qp *qp, enum ibv_qp_state old, enum ibv_wc_status cause)
{
	narrate("qp %u: state %d -> %d, status %d", qp->domain.qpn, old, qp->attr.qp_state, cause);
}

/* The program's calls */

void traffic_reset(void)
{
	next_qpn = 1;
}

void traffic_open(struct end *end)
{
	static const struct qp_ops ops = { wake,	complete_send, complete_recv,
					   raise_event, NULL,	       trace };
	static const struct carrier both[CARRIER_COUNT] = { { reserve, commit, is_in_transit },
							    { reserve, commit, is_in_transit } };
	struct host *host = end->host;
	uint32_t qpn = next_qpn++;

	REQUIRE(qpn < MAX_QPS, "requests stop coming");
	accounts[qpn] = (struct account){ end };
	memset(&end->qp, 0, offsetof(struct end, memory.library) - offsetof(struct end, qp));
	end->region = (struct region){ .key = key_of(qpn),
				       .pd = end,
				       .base = (uintptr_t)&end->memory,
				       .length = sizeof(end->memory),
				       .access = ALL_ACCESS };
	table_insert(&host->regions, &end->region.by_index, key_index(key_of(qpn)));
	end->qp = (struct qp){ .ops = &ops,
			       .endpoint.carriers = both,
			       .timers = &sim_timers,
			       .domain = { &host->regions, end, qpn },
			       .type = IBV_QPT_RC,
			       .path = end->conn.path,
			       .cwnd = traffic_cwnd(end, qpn, &end->conn.path),
			       .segment_size = SEGMENT };
	REQUIRE(!qp_init(&end->qp, &(struct ibv_qp_cap){ DEPTH, DEPTH, 1, 1 }), "a QP can be made");
}

void traffic_start(struct end *end)
{
	fill(end->memory.library, LONGEST, end->qp.domain.qpn, LIBRARY);
	for (enum ibv_qp_state state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++) {
		struct ibv_qp_attr attr = { .qp_state = state,
					    .rq_psn = end->conn.local.starting_psn,
					    .min_rnr_timer = 24 };
		int mask;

		REQUIRE(!cm_qp_attr(&end->conn, &attr, &mask), "the CM knows the QP's attributes");
		qp_modify(&end->qp, &attr, mask);
	}
	traffic_post_recvs(end, sim_random(DEPTH + 1));
}

/* Memory is registered from address 0. */
static uint64_t address_of(const struct end *end, const void *place)
{
	return (const char *)place - (const char *)&end->memory;
}

static void set_target(struct end *end, struct posted *posted, struct ibv_send_wr *wr)
{
	uint32_t qpn = end->qp.domain.qpn, rkey = key_of(end->conn.remote.qpn);

	if (wr->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
		posted->length = sizeof(uint64_t);
		wr->wr.atomic.compare_add = 1;
		wr->wr.atomic.rkey = rkey;
		accounts[qpn].atomics_posted++;
		return;
	}
	wr->wr.rdma.rkey = rkey;
	if (wr->opcode == IBV_WR_RDMA_READ) {
		posted->length = length_of(qpn, wr->wr_id);
		wr->wr.rdma.remote_addr = address_of(end, end->memory.library);
		return;
	}
	if (wr->opcode == IBV_WR_RDMA_WRITE) {
		posted->length = sizeof(uint64_t);
		memcpy(end->memory.outgoing[wr->wr_id % DEPTH], &(uint64_t){ wr->wr_id + 1 },
		       posted->length);
		wr->wr.rdma.remote_addr = address_of(end, &end->memory.stamp);
		return;
	}
	wr->imm_data = posted->message = end->messages_posted++;
	posted->length = length_of(qpn, posted->message);
	fill(end->memory.outgoing[wr->wr_id % DEPTH], posted->length, qpn, posted->message);
	wr->wr.rdma.remote_addr = address_of(end, end->memory.written[posted->message % DEPTH]);
}

void traffic_post_send(struct end *end)
{
	static const enum ibv_wr_opcode opcodes[] = { IBV_WR_SEND_WITH_IMM, IBV_WR_RDMA_READ,
						      IBV_WR_RDMA_WRITE, IBV_WR_RDMA_WRITE_WITH_IMM,
						      IBV_WR_ATOMIC_FETCH_AND_ADD };
	struct posted *posted = &end->posted[end->sends_posted % DEPTH];
	struct ibv_sge sge = { address_of(end, end->memory.outgoing[end->sends_posted % DEPTH]), 0,
			       end->region.key };
	struct ibv_send_wr wr = { end->sends_posted,
				  NULL,
				  &sge,
				  1,
				  opcodes[sim_random(ARRAY_SIZE(opcodes))],
				  IBV_SEND_SIGNALED | (sim_random(8) ? 0 : IBV_SEND_FENCE) };

	if (end->phase != CONNECTED || end->sends_posted - end->sends_done == DEPTH)
		return;
	posted->opcode = wr.opcode;
	set_target(end, posted, &wr);
	sge.length = posted->length;
	end->sends_posted++;
	REQUIRE(!qp_stage_send(&end->qp, 0, &wr, NULL), "a queue with room takes a request");
	qp_post_staged(&end->qp, 1);
}

void traffic_post_recvs(struct end *end, unsigned count)
{
	if (end->phase == UNUSED || end->qp.attr.qp_state == IBV_QPS_RESET)
		return;
	for (; count && end->recvs_posted - end->recvs_done < DEPTH; count--) {
		uint32_t id = end->recvs_posted++;
		struct ibv_sge sge = { address_of(end, end->memory.received[id % DEPTH]), LONGEST,
				       end->region.key };

		REQUIRE(!qp_post_recv(&end->qp, &(struct ibv_recv_wr){ id, NULL, &sge, 1 }),
			"a queue with room takes a receive");
	}
}

void traffic_flush(struct end *end)
{
	qp_modify(&end->qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_ERR }, IBV_QP_STATE);
	REQUIRE(end->sends_done == end->sends_posted && end->recvs_done == end->recvs_posted,
		"a flush completes all work");
}

void traffic_close(struct end *end)
{
	traffic_flush(end);
	REQUIRE(end->memory.counter <= accounts[end->conn.remote.qpn].atomics_posted,
		"an atomic executes once");
	qp_free(&end->qp);
	table_remove(&end->host->regions, &end->region.by_index);
	accounts[end->qp.domain.qpn].end = NULL;
	end->is_awake = end->has_migrated = false;
}
