/* Alternate paths that a program names. tests/scripts/failover.sh has those that urcm finds. */
#include <rdma/urcm.h>
#include <unistd.h>

#include "hosts.h"

#define NEAR_2 "fd78::2"
#define FAR_2 "fd78::1"

/* The second network is IPv6 on the same link, so that nftables can cut either by its family. */
static void make_two_networks(void)
{
	make_hosts();
	run("ip addr add " NEAR_2 "/64 dev eth0 nodad");
	run_far("ip addr add " FAR_2 "/64 dev eth0 nodad");
}

static void cut_first_network(void)
{
	run(DROP("meta nfproto ipv4"));
	run_far(DROP("meta nfproto ipv4"));
}

static int name_path(struct rdma_cm_id *id, const char *src, const char *dst)
{
	struct urcm_alternate_path path = { 0 };

	if (src)
		memcpy(&path.src_addr, ip(src, 0), address_size(ip(src, 0)));
	memcpy(&path.dst_addr, ip(dst, 0), address_size(ip(dst, 0)));
	return rdma_set_option(id, URCM_OPTION, URCM_OPTION_ALTERNATE_PATH, &path, sizeof(path));
}

static struct ibv_qp_attr query(const struct end *end)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	assert_ok(ibv_query_qp(end->id->qp, &attr, IBV_QP_PATH_MIG_STATE, &init));
	return attr;
}

static void await_armed_on(const struct end *end, const char *peer)
{
	union ibv_gid gid = address_gid(ip(peer, 0));

	for (int waited_ms = 0;; waited_ms++) {
		struct ibv_qp_attr attr = query(end);

		if (attr.path_mig_state == IBV_MIG_ARMED && gid_equal(&attr.ah_attr.grh.dgid, &gid))
			return;
		ck_assert_int_lt(waited_ms, PATIENCE_MS);
		usleep(1000);
	}
}

/* Answers a message each time the parent says 1, and then waits for the disconnect. */
static void serve(int parent, uint16_t port)
{
	tell(parent, listen_at(ip(FAR, port)));
	accept_next(&server);
	while (hear(parent)) {
		expect_text(&server, "ping");
		post_recv(&server, 0, 64);
		send_text(&server, "pong");
	}
	expect(&server, RDMA_CM_EVENT_DISCONNECTED, 0);
	assert_ok(rdma_disconnect(server.id));
}

static void ping(struct process far)
{
	tell(far.fd, 1);
	send_text(&client, "ping");
	expect_text(&client, "pong");
	post_recv(&client, 0, 64);
}

static struct process start_far(void)
{
	struct process far;

	make_two_networks();
	far = spawn_far(serve, PORT);
	hear(far.fd);
	route_to(&client, ip(FAR, PORT));
	add_qp(&client);
	post_recv(&client, 0, 64);
	return far;
}

static void establish(void)
{
	assert_ok(rdma_connect(client.id, NULL));
	expect(&client, RDMA_CM_EVENT_ESTABLISHED, 0);
}

static void finish(struct process far)
{
	tell(far.fd, 0);
	assert_ok(rdma_disconnect(client.id));
	expect(&client, RDMA_CM_EVENT_DISCONNECTED, 0);
	join(far);
}

LOOP_TEST(a_path_named_before_or_after_connecting_takes_over, 2)
{
	struct process far = start_far();
	struct ibv_async_event event;

	if (!_i)
		assert_ok(name_path(client.id, NEAR_2, FAR_2));
	establish();
	if (_i) {
		assert_fails(rdma_notify(client.id, IBV_EVENT_PATH_MIG), EINVAL);
		assert_ok(name_path(client.id, NULL, FAR_2));
	}
	await_armed_on(&client, FAR);
	cut_first_network();
	ping(far);
	assert_ok(ibv_get_async_event(client.id->verbs, &event));
	ck_assert(event.event_type == IBV_EVENT_PATH_MIG && event.element.qp == client.id->qp);
	ibv_ack_async_event(&event);
	assert_ok(rdma_notify(client.id, IBV_EVENT_PATH_MIG));
	await_armed_on(&client, FAR_2);
	finish(far);
}

TEST(an_idle_connection_outlives_its_primary_path)
{
	struct process far = start_far();

	assert_ok(name_path(client.id, NEAR_2, FAR_2));
	establish();
	await_armed_on(&client, FAR);
	cut_first_network();
	assert_ok(set_own_option(client.id, URCM_OPTION_KEEPALIVE_MS, 1000));
	ck_assert(!is_readable(client.channel->fd, 1200));
	ping(far);
	finish(far);
}

TEST(a_qp_that_is_sent_to_a_dead_path_comes_back)
{
	struct process far = start_far();

	assert_ok(name_path(client.id, NEAR_2, FAR_2));
	establish();
	await_armed_on(&client, FAR);
	run_far(DROP("meta nfproto ipv6"));
	assert_ok(ibv_modify_qp(client.id->qp,
				&(struct ibv_qp_attr){ .path_mig_state = IBV_MIG_MIGRATED },
				IBV_QP_PATH_MIG_STATE));
	await_armed_on(&client, FAR_2);
	ping(far);
	await_armed_on(&client, FAR);
	finish(far);
}

TEST(a_request_whose_alternate_address_is_not_the_listeners_is_rejected)
{
	struct process far = start_far();

	assert_ok(name_path(client.id, NEAR_2, "fd78::9"));
	assert_ok(rdma_connect(client.id, NULL));
	expect(&client, RDMA_CM_EVENT_REJECTED, 18);
	kill_now(far);
}

TEST(a_path_that_cannot_work_is_refused_at_once)
{
	struct process far = start_far();

	assert_fails(name_path(client.id, NEAR, FAR), EINVAL);
	assert_fails(name_path(client.id, NEAR, FAR_2), EINVAL);
	assert_fails(name_path(client.id, NULL, NEAR_2), EINVAL);
	assert_fails(name_path(client.id, NULL, "ff05::1"), EINVAL);
	assert_fails(name_path(client.id, "fd78::9", FAR_2), EADDRNOTAVAIL);
	assert_fails(name_path(client.id, NULL, "fd79::1"), ENETUNREACH);
	run("ip route add 10.78.0.0/24 dev eth0 mtu 700");
	assert_fails(name_path(client.id, NULL, "10.78.0.1"), EMSGSIZE);
	assert_fails(set_own_option(client.id, URCM_OPTION_ALTERNATE_PATH, 0), EINVAL);
	open_end(&listener, RDMA_PS_TCP);
	assert_fails(name_path(listener.id, NULL, FAR_2), EINVAL);
	kill_now(far);
}

TEST(a_connection_on_one_host_can_migrate_too)
{
	make_two_networks();
	connect_pair_on(NEAR);
	assert_ok(name_path(client.id, NEAR_2, NEAR_2));
	while (query(&client).path_mig_state == IBV_MIG_MIGRATED)
		usleep(1000);
	exchange(&client, &server);
	await_armed_on(&client, NEAR);
	assert_ok(ibv_modify_qp(client.id->qp,
				&(struct ibv_qp_attr){ .path_mig_state = IBV_MIG_MIGRATED },
				IBV_QP_PATH_MIG_STATE));
	while (query(&client).path_mig_state == IBV_MIG_MIGRATED)
		usleep(1000);
	exchange(&client, &server);
	await_armed_on(&server, NEAR_2);
}
