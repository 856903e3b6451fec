/* Calls in any order, on a few ids that may meet on loopback. They may fail, and must not crash. */
#include <fcntl.h>
#include <rdma/rdma_verbs.h>

#include "input.h"

enum { SLOTS = 4, FIRST_PORT = 7471, SIZE = 1024 };

static struct slot {
	struct rdma_cm_id *id;
	struct ibv_mr *mr;
	_Alignas(8) uint8_t bytes[SIZE];
} slots[SLOTS];
static struct rdma_event_channel *channels[2];

static struct sockaddr *take_address(struct input *input)
{
	static struct sockaddr_in v4;
	static struct sockaddr_in6 v6;
	unsigned choice = take(input, 1);
	uint16_t port = choice & 2 ? 0 : htons(FIRST_PORT + (choice & 1));

	v4 = (struct sockaddr_in){ AF_INET, port, { htonl(INADDR_LOOPBACK) } };
	v6 = (struct sockaddr_in6){ AF_INET6, port, .sin6_addr = IN6ADDR_LOOPBACK_INIT };
	return choice & 4 ? (struct sockaddr *)&v6 : (struct sockaddr *)&v4;
}

static struct rdma_conn_param *take_param(struct input *input)
{
	static const uint8_t data[256];
	static struct rdma_conn_param param = { .private_data = data, .retry_count = 7 };

	param.private_data_len = take(input, 1);
	param.initiator_depth = param.responder_resources = take(input, 1);
	return param.private_data_len ? &param : NULL;
}

static void deregister(struct slot *slot)
{
	if (slot->mr)
		MUST(!ibv_dereg_mr(slot->mr));
	slot->mr = NULL;
}

static void destroy(struct slot *slot)
{
	deregister(slot);
	if (slot->id)
		rdma_destroy_ep(slot->id);
	slot->id = NULL;
}

static void add_qp(struct slot *slot)
{
	struct ibv_qp_init_attr attr = { .cap = { 2, 2, 1, 1, 64 }, .qp_type = slot->id->qp_type };

	if (!rdma_create_qp(slot->id, NULL, &attr) && !slot->mr)
		slot->mr = ibv_reg_mr(slot->id->pd, slot->bytes, SIZE,
				      IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
					      IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC);
}

/* A request's child takes the place of whatever is in @slot. */
static void take_event(struct rdma_event_channel *channel, struct slot *slot)
{
	struct rdma_cm_event *event;
	struct rdma_cm_id *child;

	if (rdma_get_cm_event(channel, &event))
		return;
	child = event->listen_id ? event->id : NULL;
	rdma_ack_cm_event(event);
	if (child) {
		destroy(slot);
		slot->id = child;
	}
}

static void post_send(struct input *input, struct slot *slot, struct ibv_sge *sge)
{
	const struct slot *target = &slots[take(input, 1) % SLOTS];
	struct ibv_send_wr wr = { 0, NULL, sge, 1, take(input, 1) % 8 };
	uint32_t rkey = target->mr ? target->mr->rkey : 0;

	wr.send_flags = take(input, 1);
	if (slot->id->qp_type == IBV_QPT_UD)
		return;
	wr.wr.rdma.remote_addr = (uintptr_t)target->bytes + take(input, 2);
	*(wr.opcode >= IBV_WR_ATOMIC_CMP_AND_SWP ? &wr.wr.atomic.rkey : &wr.wr.rdma.rkey) = rkey;
	ibv_post_send(slot->id->qp, &wr, NULL);
}

static void call_verbs(struct input *input, struct slot *slot)
{
	struct ibv_sge sge = { (uintptr_t)slot->bytes, take(input, 2) % SIZE,
			       slot->mr ? slot->mr->lkey : 0 };
	struct ibv_qp_attr attr = { take(input, 1) % 8 };
	int mask = IBV_QP_STATE;

	switch (take(input, 1) % 6) {
	case 0:
		post_send(input, slot, &sge);
		break;
	case 1:
		ibv_post_recv(slot->id->qp, &(struct ibv_recv_wr){ 0, NULL, &sge, 1 }, NULL);
		break;
	case 2:
		ibv_poll_cq(slot->id->send_cq, 1, &(struct ibv_wc){ 0 });
		ibv_poll_cq(slot->id->recv_cq, 1, &(struct ibv_wc){ 0 });
		break;
	case 3:
		rdma_init_qp_attr(slot->id, &attr, &mask);
		ibv_modify_qp(slot->id->qp, &attr, mask);
		break;
	case 4:
		deregister(slot);
		break;
	default:
		rdma_destroy_qp(slot->id);
	}
}

static void set_option(struct input *input, struct rdma_cm_id *id)
{
	unsigned choice = take(input, 1);

	rdma_set_option(id, RDMA_OPTION_ID, choice % 4, &(int){ (int)take(input, 1) },
			choice & 4 ? 1 : sizeof(int));
}

static void call(struct input *input, struct slot *slot, unsigned which)
{
	struct rdma_cm_id *id = slot->id;

	switch (which) {
	case 0:
		rdma_bind_addr(id, take_address(input));
		break;
	case 1:
		rdma_listen(id, 1);
		break;
	case 2:
		rdma_resolve_addr(id, NULL, take_address(input), 1000);
		break;
	case 3:
		rdma_resolve_route(id, 1000);
		break;
	case 4:
		add_qp(slot);
		break;
	case 5:
		rdma_connect(id, take_param(input));
		break;
	case 6:
		rdma_accept(id, take_param(input));
		break;
	case 7:
		rdma_reject(id, NULL, 0);
		break;
	case 8:
		rdma_establish(id);
		break;
	case 9:
		rdma_notify(id, IBV_EVENT_COMM_EST);
		break;
	case 10:
		rdma_disconnect(id);
		break;
	case 11:
		rdma_migrate_id(id, channels[take(input, 1) % 2]);
		break;
	case 12:
		set_option(input, id);
		break;
	case 13:
		destroy(slot);
		break;
	case 14:
		take_event(id->channel, &slots[take(input, 1) % SLOTS]);
		break;
	default:
		if (id->qp)
			call_verbs(input, slot);
	}
}

void fuzz(struct input *input)
{
	static const enum rdma_port_space spaces[] = { RDMA_PS_TCP, RDMA_PS_UDP, RDMA_PS_IB };

	for (int i = 0; i < 2 && !channels[i]; i++) {
		channels[i] = rdma_create_event_channel();
		MUST(!fcntl(channels[i]->fd, F_SETFL, O_NONBLOCK));
	}
	while (input->left) {
		unsigned choice = take(input, 1);
		struct slot *slot = &slots[choice % SLOTS];

		if (slot->id)
			call(input, slot, choice / SLOTS % 20);
		else
			rdma_create_id(channels[0], &slot->id, NULL, spaces[choice / SLOTS % 3]);
	}
	for (int i = 0; i < SLOTS; i++)
		destroy(&slots[i]);
}
