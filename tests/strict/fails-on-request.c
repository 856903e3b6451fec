/*
 * For failing.sh. Makes three regions, and then sends three messages. Prints how each step ends,
 * and then the state and the asynchronous events of both QPs.
 */
#include "rig.h"

enum { COUNT = 3 };

static void print_state(const char *name, struct ibv_qp *qp)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	must(!ibv_query_qp(qp, &attr, IBV_QP_STATE, &init));
	printf("%s %s\n", name, attr.qp_state == IBV_QPS_ERR ? "failed" : "works");
}

static void print_events(void)
{
	struct ibv_async_event event;

	while (is_readable(context->async_fd, 0) && !ibv_get_async_event(context, &event)) {
		printf("event: %s\n", ibv_event_type_str(event.event_type));
		ibv_ack_async_event(&event);
	}
}

int main(void)
{
	struct ibv_wc wc;
	int posted = 0;

	open_pair(COUNT, COUNT);
	for (int i = 0; i < COUNT; i++) {
		struct ibv_mr *region = ibv_reg_mr(pd, memory, 8, RIGHTS);

		printf("region: %s\n", region ? "made" : strerror(errno));
		must(!region || !ibv_dereg_mr(region));
		must(post_receive(piece(mr, memory + 8 + 8 * i, 8)));
	}
	for (int i = 0; i < COUNT; i++) {
		if (post_send(piece(mr, memory, 8)))
			posted++;
		else
			printf("post: %s\n", strerror(errno));
	}
	while (posted--)
		printf("send: %s\n", ibv_wc_status_str(next_status(send_cq)));
	while (ibv_poll_cq(recv_cq, 1, &wc) == 1)
		printf("receive: %s\n", ibv_wc_status_str(wc.status));
	print_state("sender", sender);
	print_state("receiver", receiver);
	print_events();
	return close_all();
}
