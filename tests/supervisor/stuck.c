/* Gets stuck in the way that the program's name says, and then prints "stuck". */
#include <pthread.h>
#include <signal.h>
#include <sys/wait.h>

#include "../strict/rig.h"

static const struct ibv_qp_cap cap = { 4, 4, 1, 1 };

/* It never gives up, whether on an RNR NAK or on silence. */
static void start_patiently(struct ibv_qp *qp, uint32_t peer)
{
	must(setup_start_qp(qp, (struct ibv_qp_attr){ .dest_qp_num = peer,
						      .ah_attr.grh.hop_limit = 1,
						      .min_rnr_timer = 20,
						      .retry_cnt = 7,
						      .rnr_retry = 7 }));
}

static void create_pair(void)
{
	open_device();
	must(channel = ibv_create_comp_channel(context));
	must(send_cq = ibv_create_cq(context, 8, NULL, NULL, 0));
	must(recv_cq = ibv_create_cq(context, 8, NULL, channel, 0));
	must((sender = create_qp(IBV_QPT_RC, cap)) && (receiver = create_qp(IBV_QPT_RC, cap)));
}

static void connect_pair(void)
{
	create_pair();
	start_patiently(sender, receiver->qp_num);
	start_patiently(receiver, sender->qp_num);
}

static void send_to(uint32_t peer)
{
	start_patiently(sender, peer);
	must(post_send(piece(mr, memory, 8)));
}

static void deliver(void)
{
	must(post_receive(piece(mr, memory + 8, 8)) && post_send(piece(mr, memory, 8)));
	must(succeeds(send_cq));
}

static void *sleep_on_channel(void *unused)
{
	must(!ibv_get_cq_event(channel, &(struct ibv_cq *){ 0 }, &(void *){ 0 }));
	give_up("an event came");
}

static void start_thread(void *(*run)(void *unused))
{
	must(!pthread_create(&(pthread_t){ 0 }, NULL, run, NULL));
}

static void no_receive(void)
{
	connect_pair();
	must(post_send(piece(mr, memory, 8)));
}

static void peer_in_init(void)
{
	create_pair();
	must(!ibv_modify_qp(receiver, &(struct ibv_qp_attr){ IBV_QPS_INIT, .port_num = 1 },
			    IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
	send_to(receiver->qp_num);
}

static void peer_elsewhere(void)
{
	create_pair();
	start_patiently(receiver, receiver->qp_num);
	send_to(receiver->qp_num);
}

static void send_to_child_after(int signal)
{
	uint32_t peer;
	int ends[2];
	pid_t child;

	must(!pipe(ends) && (child = fork()) >= 0);
	create_pair();
	if (!child) {
		must(write(ends[1], &receiver->qp_num, sizeof(peer)) == sizeof(peer));
		for (;;)
			raise(signal);
	}
	must(read(ends[0], &peer, sizeof(peer)) == sizeof(peer));
	must(!waitid(P_PID, child, &(siginfo_t){ 0 }, WEXITED | WSTOPPED | WNOWAIT));
	send_to(peer);
}

static void peer_stopped(void)
{
	send_to_child_after(SIGSTOP);
}

static void peer_gone(void)
{
	send_to_child_after(SIGKILL);
}

static void lost_wake_up(void)
{
	connect_pair();
	deliver();
	must(!ibv_req_notify_cq(recv_cq, 0));
	start_thread(sleep_on_channel);
}

static void unarmed(void)
{
	connect_pair();
	deliver();
	start_thread(sleep_on_channel);
}

static void cq_event(void)
{
	connect_pair();
	must(!ibv_req_notify_cq(recv_cq, 0));
	deliver();
}

static void async_event(void)
{
	connect_pair();
	must(!ibv_modify_qp(sender, &(struct ibv_qp_attr){ IBV_QPS_SQD, .en_sqd_async_notify = 1 },
			    IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY));
	must(post_send(piece(mr, memory, 8)));
}

static void both_receive(void)
{
	connect_pair();
	must(post_receive(piece(mr, memory, 8)));
	receiver = sender;
	must(post_receive(piece(mr, memory + 8, 8)));
}

static struct rdma_event_channel *events;

static void unfetched(void)
{
	struct rdma_cm_id *listener = listening_id(events = rdma_create_event_channel());

	must(!rdma_connect(routed_id(rdma_create_event_channel(), listener), NULL));
}

static void unanswered(void)
{
	unfetched();
	must(next_event(events, NULL) == RDMA_CM_EVENT_CONNECT_REQUEST);
}

static void *deliver_for_ever(void *unused)
{
	for (;;) {
		deliver();
		must(succeeds(recv_cq));
		usleep(1000);
	}
}

/* One pair of QPs is stuck, and another is not. */
static void busy(void)
{
	no_receive();
	connect_pair();
	start_thread(deliver_for_ever);
}

int main(void)
{
#define WAY(name)                                                                                  \
	{                                                                                          \
#name, name                                                                        \
	}
	static const struct {
		const char *name;
		void (*get_stuck)(void);
	} ways[] = { WAY(no_receive),	WAY(peer_in_init), WAY(peer_gone), WAY(peer_elsewhere),
		     WAY(peer_stopped), WAY(lost_wake_up), WAY(unarmed),   WAY(cq_event),
		     WAY(async_event),	WAY(both_receive), WAY(unfetched), WAY(unanswered),
		     WAY(busy) };

	for (size_t i = 0; i < sizeof(ways) / sizeof(*ways); i++)
		if (strcmp(ways[i].name, program_invocation_short_name) == 0)
			ways[i].get_stuck();
	must(puts("stuck") >= 0 && !fflush(stdout));
	pause();
}
