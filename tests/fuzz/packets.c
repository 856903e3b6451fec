/*
 * UDP packets for a listener and for the accepting end of a live connection, which has requests of
 * its own out. The connector's QP is silenced, and the input speaks in its name.
 */
#include <rdma/rdma_verbs.h>
#include <rdma/urcm.h>
#include <stdio.h>

#include "backend/user/user.h"
#include "input.h"
#include "runtime/polling.h"
#include "wire/icrc.h"
#include "wire/packet.h"

enum { PORT = 7471, SENDER_PORT = 7472, SIZE = 6000, FIRST_PSN = 0xfffffe, MOST_PAYLOAD = 4096 };

static struct rdma_event_channel *channel;
static struct rdma_cm_id *listener, *client, *server;
static struct ibv_mr *mr; /* exactly as large as its allocation, so a stray byte is seen */
static struct cm_conn accepted;
static int sender;

static struct sockaddr *loopback(uint16_t port)
{
	static struct sockaddr_in address;

	address = (struct sockaddr_in){ AF_INET, htons(port), { htonl(INADDR_LOOPBACK) } };
	return (struct sockaddr *)&address;
}

static void start(void)
{
	MUST(!setenv("URCM_LINK", "udp", 1) && !setenv("URCM_STARTING_PSN", "0xfffffe", 1));
	sender = socket(AF_INET, SOCK_DGRAM, 0);
	MUST(!bind(sender, loopback(SENDER_PORT), sizeof(struct sockaddr_in)));
	channel = rdma_create_event_channel();
	MUST(!rdma_create_id(channel, &listener, NULL, RDMA_PS_TCP));
	MUST(!rdma_bind_addr(listener, loopback(PORT)) && !rdma_listen(listener, 0));
}

static void add_qp(struct rdma_cm_id *id)
{
	MUST(!rdma_create_qp(id, NULL,
			     &(struct ibv_qp_init_attr){ .cap = { 4, 4, 1, 1 },
							 .qp_type = IBV_QPT_RC,
							 .sq_sig_all = true }));
}

static struct rdma_cm_event next_event(void)
{
	struct rdma_cm_event *fetched, event;

	/* libFuzzer keeps time by a signal. */
	while (rdma_get_cm_event(channel, &fetched))
		MUST(errno == EINTR);
	event = *fetched;
	rdma_ack_cm_event(fetched);
	return event;
}

static struct rdma_cm_id *await(enum rdma_cm_event_type type)
{
	struct rdma_cm_event event = next_event();

	if (event.event != type)
		fprintf(stderr, "%s (%d) in place of %s\n", rdma_event_str(event.event),
			event.status, rdma_event_str(type));
	MUST(event.event == type);
	return event.id;
}

static void receive_now(void)
{
	for_each_shard(shard) {
		shard_lock(shard);
		/* As if the shard had just had a packet, and so were polling the sockets. */
		shard->udp_polls_left = 2;
		polling_ops.poll_udp(shard, true);
		shard_unlock(shard);
	}
}

/*
 * A made-up message may bear the id of the next connection, and so may the answer to it, or to
 * that. Each round takes in one batch, and there is no telling when the last has come.
 */
static void clear_up(void)
{
	enum { ROUNDS = 8 };

	for (int quiet = 0; quiet < ROUNDS; quiet++) {
		receive_now();
		for (struct rdma_cm_event *event; !urcm_get_cm_event_timeout(channel, &event, 0);
		     quiet = 0) {
			struct rdma_cm_id *child = event->id;

			MUST(event->event == RDMA_CM_EVENT_CONNECT_REQUEST);
			rdma_ack_cm_event(event);
			rdma_destroy_id(child);
		}
	}
}

static void connect_pair(void)
{
	MUST(!rdma_create_id(channel, &client, NULL, RDMA_PS_TCP));
	MUST(!rdma_resolve_addr(client, NULL, loopback(PORT), 1000));
	MUST(!rdma_resolve_route(await(RDMA_CM_EVENT_ADDR_RESOLVED), 1000));
	add_qp(await(RDMA_CM_EVENT_ROUTE_RESOLVED));
	MUST(!rdma_connect(client, NULL));
	server = await(RDMA_CM_EVENT_CONNECT_REQUEST);
	add_qp(server);
	MUST(!rdma_accept(server, NULL));
	await(RDMA_CM_EVENT_ESTABLISHED);
	MUST(!ibv_modify_qp(client->qp, &(struct ibv_qp_attr){ IBV_QPS_ERR }, IBV_QP_STATE));
	control_lock();
	list_for_each_entry(const struct backend_id, id, &manager.ids, in_all)
		if (id->conn.local.qpn == server->qp->qp_num)
			accepted = id->conn;
	control_unlock();
}

static void post_work(struct input *input)
{
	mr = ibv_reg_mr(server->pd, calloc(1, SIZE), SIZE,
			IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ |
				IBV_ACCESS_REMOTE_ATOMIC);
	for (int i = 0; i < 3; i++) {
		uint32_t length = take(input, 2) % SIZE;
		struct ibv_sge sge = { (uintptr_t)mr->addr + SIZE - length, length, mr->lkey };

		ibv_post_recv(server->qp, &(struct ibv_recv_wr){ .sg_list = &sge, .num_sge = 1 },
			      NULL);
		ibv_post_send(server->qp,
			      &(struct ibv_send_wr){ 0, NULL, &sge, 1, take(input, 1) % 7 }, NULL);
	}
}

static size_t make_data(struct input *input, uint8_t *bytes)
{
	struct packet packet = { .dest_qpn = server->qp->qp_num, .rkey = mr->rkey };

	packet.opcode = take(input, 1) % 32;
	packet.ack_request = take(input, 1) & 1;
	packet.syndrome = take(input, 1);
	packet.psn = FIRST_PSN + (int8_t)take(input, 1);
	packet.address = (uintptr_t)mr->addr + (int16_t)take(input, 2);
	packet.dma_length = take(input, 4);
	packet.length = take(input, 2) % (MOST_PAYLOAD + 1);
	packet_encode(&packet, bytes);
	return packet_size(&packet);
}

static size_t make_mad(struct input *input, uint8_t *bytes)
{
	struct packet packet = { OP_SEND_ONLY,	   TRANSPORT_UD,       .dest_qpn = MAD_QPN,
				 .qkey = MAD_QKEY, .src_qpn = MAD_QPN, .length = MAD_SIZE };
	struct mad mad = { MAD_REQ + take(input, 1) % 9,
			   .local_id = accepted.remote.id,
			   .remote_id = accepted.local.id,
			   .service_id = accepted.service_id,
			   .guid = accepted.remote_guid,
			   .qpn = accepted.local.qpn,
			   .pkey = PKEY_DEFAULT,
			   .mtu = IBV_MTU_1024,
			   .local_gid = accepted.path.remote,
			   .remote_gid = accepted.path.local };

	mad.local_id ^= take(input, 1);
	mad.status = take(input, 1);
	ip_header_encode(&(struct ip_header){ 4, 1, mad.local_gid, mad.remote_gid },
			 mad.private_data);
	mad_encode(&mad, packet_encode(&packet, bytes));
	return packet_size(&packet);
}

static void inject(struct input *input)
{
	uint8_t bytes[PACKET_MAX_HEADERS + MOST_PAYLOAD + 2 * ICRC_SIZE] = { 0 };
	unsigned choice = take(input, 1);
	size_t size = (choice & 1 ? make_mad : make_data)(input, bytes);

	damage(input, bytes, MIN(size, MAD_SIZE));
	size -= choice & 2 ? take(input, 1) % size : 0;
	if (size >= BTH_SIZE)
		icrc_append(&(struct icrc_series){ { accepted.path.remote, accepted.path.local,
						     SENDER_PORT } },
			    bytes, size);
	sendto(sender, bytes, size + ICRC_SIZE, 0, loopback(ROCE_PORT), sizeof(struct sockaddr_in));
	receive_now();
}

void fuzz(struct input *input)
{
	void *memory;

	if (!channel)
		start();
	connect_pair();
	post_work(input);
	while (input->left)
		inject(input);
	memory = mr->addr;
	MUST(!ibv_dereg_mr(mr));
	free(memory);
	rdma_destroy_ep(client);
	rdma_destroy_ep(server);
	clear_up();
}
