/* Holds one copy of a replicated value, which clients READ and WRITE. See replica.h. */
#include "replica.h"

static struct copy copy;

static void dismiss(struct rdma_cm_id *id)
{
	rdma_dereg_mr(id->context);
	rdma_destroy_ep(id);
}

static void welcome(struct rdma_cm_id *id)
{
	int access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;
	struct copy_place place = { htobe64((uintptr_t)&copy) };
	struct ibv_mr *mr;

	/* This fails if the client has given up already, as one does that has its majority. */
	if (rdma_create_qp(id, NULL, SMALL_QP(IBV_QPT_RC))) {
		warn("rdma_create_qp");
		rdma_destroy_id(id);
		return;
	}
	id->context = mr = ibv_reg_mr(id->pd, &copy, sizeof(copy), access);
	must(mr != NULL, "ibv_reg_mr");
	place.key = htobe32(mr->rkey);
	if (rdma_accept(id, &(struct rdma_conn_param){ &place, sizeof(place),
						       .responder_resources = 1 }))
		dismiss(id);
}

int main(int argc, char **argv)
{
	struct rdma_event_channel *channel;
	struct rdma_cm_event *event;
	struct rdma_cm_id *listener;

	if (argc != 2)
		errx(EXIT_FAILURE, "usage: replica-server ADDRESS");
	listener = open_endpoint(argv[1], REPLICA_PORT, RAI_PASSIVE);
	channel = rdma_create_event_channel();
	must(channel && !rdma_migrate_id(listener, channel) && !rdma_listen(listener, 0),
	     "listening");
	printf("listening on %s\n", argv[1]);
	fflush(stdout);

	while (!rdma_get_cm_event(channel, &event)) {
		enum rdma_cm_event_type type = event->event;
		struct rdma_cm_id *id = event->id;

		rdma_ack_cm_event(event);
		if (type == RDMA_CM_EVENT_CONNECT_REQUEST)
			welcome(id);
		else if (type != RDMA_CM_EVENT_ESTABLISHED && id != listener)
			dismiss(id);
	}
	err(EXIT_FAILURE, "rdma_get_cm_event");
}
