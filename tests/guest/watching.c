/* The ways in which a program may watch a CM, completion or async descriptor. */
#include <fcntl.h>
#include <signal.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "api/pair.h"
#include "api/process.h"

/* Each kind of descriptor raises an event before its call returns. */

static int open_cm(void)
{
	client.channel = rdma_create_event_channel();
	return client.channel->fd;
}

static void raise_cm(void)
{
	open_end(&client, RDMA_PS_TCP);
	assert_ok(rdma_resolve_addr(client.id, NULL, ip("127.0.0.1", 9), PATIENCE_MS));
	client.id = NULL;
}

static void take_cm(void)
{
	expect(&client, RDMA_CM_EVENT_ADDR_RESOLVED, 0);
}

static int open_completion(void)
{
	open_node(&near);
	near.cq =
		ibv_create_cq(near.context, DEPTH, NULL, ibv_create_comp_channel(near.context), 0);
	make_pair(IBV_QPT_RC);
	return near.cq->channel->fd;
}

static void raise_completion(void)
{
	assert_ok(ibv_req_notify_cq(near.cq, 0));
	perform(&near, request(IBV_WR_RDMA_WRITE, 8), IBV_WC_SUCCESS);
}

static void raise_on_new_cq(void)
{
	near.cq = ibv_create_cq(near.context, DEPTH, NULL, near.cq->channel, 0);
	near.qp = far.qp = NULL;
	make_pair(IBV_QPT_RC);
	raise_completion();
}

static void take_completion(void)
{
	struct ibv_cq *cq;

	assert_ok(ibv_get_cq_event(near.cq->channel, &cq, &(void *){ NULL }));
	ibv_ack_cq_events(cq, 1);
}

static int open_async(void)
{
	make_pair(IBV_QPT_RC);
	return near.context->async_fd;
}

static void raise_async(void)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_SQD, .en_sqd_async_notify = 1 };

	assert_ok(ibv_modify_qp(near.qp, &attr, IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY));
	move_to(near.qp, IBV_QPS_RTS);
}

static void take_async(void)
{
	expect_async(near.context, IBV_EVENT_SQ_DRAINED);
}

static const struct kind {
	int (*open)(void);
	void (*raise)(void);
	void (*take)(void);
} kinds[] = { { open_cm, raise_cm, take_cm },
	      { open_completion, raise_completion, take_completion },
	      { open_completion, raise_on_new_cq, take_completion },
	      { open_async, raise_async, take_async } };

static bool has_edge(int set, int timeout_ms)
{
	return epoll_wait(set, &(struct epoll_event){ 0 }, 1, timeout_ms) == 1;
}

LOOP_TEST(each_new_event_gives_an_edge_and_a_backlog_gives_none, COUNT(kinds))
{
	enum { EVENTS = 4 };
	const struct kind *kind = &kinds[_i];
	int fd = kind->open(), set = epoll_create1(0);

	assert_ok(epoll_ctl(set, EPOLL_CTL_ADD, fd, &(struct epoll_event){ EPOLLIN | EPOLLET }));
	for (int i = 0; i < EVENTS; i++) {
		kind->raise();
		ck_assert_msg(has_edge(set, PATIENCE_MS), "event %d", i);
	}
	for (int i = 0; i < EVENTS; i++) {
		ck_assert(is_readable(fd, 0));
		kind->take();
		ck_assert(!has_edge(set, 0));
	}
	ck_assert(!is_readable(fd, 0));
}

/* @chosen is a signal for F_SETSIG, or 0 for none. */
static void expect_signals(const struct kind *kind, int chosen)
{
	int fd = kind->open(), expected = chosen ?: SIGIO;
	sigset_t set;

	sigemptyset(&set);
	sigaddset(&set, expected);
	assert_ok(pthread_sigmask(SIG_BLOCK, &set, NULL));
	ck_assert_int_eq(fcntl(fd, F_GETSIG), 0);
	assert_ok(fcntl(fd, F_SETOWN, getpid()) || fcntl(fd, F_SETSIG, chosen));
	assert_ok(fcntl(fd, F_SETFL, O_ASYNC | O_NONBLOCK));
	for (int i = 0; i < 2; i++) {
		kind->raise();
		ck_assert_int_eq(sigtimedwait(&set, NULL, &(struct timespec){ PATIENCE_MS / 1000 }),
				 expected);
	}
	kind->take();
	kind->take();
	ck_assert(!is_readable(fd, 0));
}

LOOP_TEST(with_o_async_each_event_raises_sigio, COUNT(kinds))
{
	expect_signals(&kinds[_i], 0);
}

LOOP_TEST(the_program_may_choose_another_signal, COUNT(kinds))
{
	expect_signals(&kinds[_i], SIGUSR1);
}

static void expect_chosen_signal(int parent, uint16_t fd)
{
	ck_assert_int_eq(fcntl(fd, F_GETSIG), SIGUSR1);
}

LOOP_TEST(a_child_inherits_the_chosen_signal, COUNT(kinds))
{
	int fd = kinds[_i].open();

	assert_ok(fcntl(fd, F_SETSIG, SIGUSR1));
	join(spawn(expect_chosen_signal, fd));
}
