/* What goes wrong on our side is reported as what it is. */
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#include "api/pair.h"
#include "api/process.h"
#include "runtime/name.h"
#include "sandbox.h"

static void serve_one(int parent, uint16_t port)
{
	tell(parent, listen_at(ip("127.0.0.1", port)));
	accept_next(&server);
	expect_text(&server, "hello");
}

static const int link_errors[] = { EFBIG, EMFILE, ENOMEM };

LOOP_TEST(a_link_that_cannot_be_made_gives_its_own_errno, COUNT(link_errors))
{
	struct process peer = spawn(serve_one, 0);
	int log = capture_stderr();

	if (link_errors[_i] == EFBIG)
		assert_ok(setrlimit(RLIMIT_FSIZE, &(struct rlimit){ 1 << 20, 1 << 20 }));
	else
		deny(SYS_memfd_create, link_errors[_i]);
	start_connecting(&client, ip("127.0.0.1", hear(peer.fd)));
	expect(&client, RDMA_CM_EVENT_UNREACHABLE, -link_errors[_i]);
	expect_log(log, "cannot open a link", strerror(link_errors[_i]));
	kill_now(peer);
}

TEST(the_device_does_not_open_without_getrandom)
{
	int log = capture_stderr();
	struct ibv_device **devices;

	deny(SYS_getrandom, EPERM);
	devices = ibv_get_device_list(NULL);
	assert_null(ibv_open_device(devices[0]), EPERM);
	ibv_free_device_list(devices);
	expect_log(log, "getrandom", strerror(EPERM));
}

TEST(registration_fails_once_getrandom_does)
{
	int count = 0;

	open_node(&near);
	capture_stderr();
	deny(SYS_getrandom, ENOSYS);
	while (ibv_reg_mr(near.pd, near.memory, 1, 0))
		ck_assert_int_lt(count++, 100);
	ck_assert_int_eq(errno, ENOSYS);
}

/* The holder of a port answers a call with its slot, its epoch and its link format. */
TEST(a_listener_of_another_link_format_is_named)
{
	struct sockaddr_un name = { AF_UNIX };
	int length = snprintf(name.sun_path + 1, 64, NAME_PREFIX "port/1061d2f/127.0.0.1%%0/2only");
	int holder = socket(AF_UNIX, SOCK_STREAM, 0), log = capture_stderr();

	assert_ok(bind(holder, &name, offsetof(struct sockaddr_un, sun_path) + 1 + length));
	assert_ok(listen(holder, 1));
	start_connecting(&client, ip("127.0.0.1", 7471));
	ck_assert(is_readable(holder, PATIENCE_MS));
	ck_assert_int_eq(write(accept(holder, NULL, NULL), (uint32_t[]){ 7, 1, 3 }, 12), 12);
	expect(&client, RDMA_CM_EVENT_UNREACHABLE, -EPROTONOSUPPORT);
	expect_log(log, "port 7471", "another release");
}

static void serve_in_new_namespace(int parent, uint16_t port)
{
	assert_ok(unshare(CLONE_NEWNET));
	run("ip link set lo up");
	serve_one(parent, port);
}

static struct process enter_namespace_of_server(void)
{
	struct process peer = spawn(serve_in_new_namespace, 7471);
	char path[64];

	hear(peer.fd);
	snprintf(path, sizeof(path), "/proc/%d/ns/net", peer.pid);
	assert_ok(setns(open(path, O_RDONLY), CLONE_NEWNET));
	return peer;
}

TEST(an_idle_process_follows_its_thread_into_another_namespace)
{
	struct process peer;

	connect_pair();
	close_id(&client);
	close_id(&server);
	close_id(&listener);
	peer = enter_namespace_of_server();
	connect_to(&client, ip("127.0.0.1", 7471));
	send_text(&client, "hello");
	join(peer);
}

TEST(a_busy_process_cannot_follow_and_says_so)
{
	struct end second = { 0 };
	struct process peer;
	int log = capture_stderr();

	connect_pair();
	peer = enter_namespace_of_server();
	route_to(&second, ip("127.0.0.1", 7471));
	add_qp(&second);
	assert_fails(rdma_connect(second.id, NULL), EXDEV);
	expect_log(log, "another network namespace", "no QPs");
	exchange(&client, &server);
	kill_now(peer);
}

enum { QKEY = 7, DATAGRAM = 1024 };

static void start_datagram_qp(struct node *node)
{
	create_qp(node, IBV_QPT_UD, 0);
	assert_step(setup_start_qp(node->qp, (struct ibv_qp_attr){ .qkey = QKEY }));
}

static void send_datagram(struct ibv_ah *ah, uint32_t qpn)
{
	struct ibv_send_wr *wr = request(IBV_WR_SEND, DATAGRAM);

	wr->wr.ud.ah = ah;
	wr->wr.ud.remote_qpn = qpn;
	wr->wr.ud.remote_qkey = QKEY;
	perform(&near, wr, IBV_WC_SUCCESS);
}

static void await_datagram(int parent, uint16_t unused)
{
	start_datagram_qp(&far);
	tell(parent, far.qp->qp_num);
	hear(parent);
	settle();
	receive_at(&far, 0, 2 * DATAGRAM);
	tell(parent, 0);
	completion(far.cq, IBV_WC_SUCCESS);
}

TEST(datagrams_for_a_stopped_process_are_dropped_and_hold_up_no_others)
{
	struct process peer = spawn(await_datagram, 0);
	struct ibv_ah_attr here = { .is_global = 1, .port_num = 1 };
	uint32_t stopped_qpn = hear(peer.fd);
	struct ibv_ah *ah;

	start_datagram_qp(&near);
	start_datagram_qp(&far);
	assert_ok(ibv_query_gid(near.context, 1, 0, &here.grh.dgid));
	ah = ibv_create_ah(near.pd, &here);
	stop(peer);
	for (int i = 0; i < 2000; i++) {
		send_datagram(ah, stopped_qpn);
		receive_at(&far, 0, 2 * DATAGRAM);
		send_datagram(ah, far.qp->qp_num);
		completion(far.cq, IBV_WC_SUCCESS);
	}
	assert_ok(kill(peer.pid, SIGCONT));
	tell(peer.fd, 0);
	hear(peer.fd);
	send_datagram(ah, stopped_qpn);
	join(peer);
}
