/* Verbs on the adapter infiniband: LIDs, service levels, GRHs and partitions. */
#include <stdlib.h>
#include <unistd.h>

#include "pair.h"
#include "wire/hosts.h"

/* ACK timeouts, of 1 ms for a request that is to be lost and 1 s for any other. */
enum { HASTY = 8, PATIENT = 18 };

enum { SL = 5, UNTOUCHED = 0xee };

TEST(the_port_has_a_lid_and_one_gid)
{
	struct ibv_gid_entry entries[2];
	struct ibv_port_attr port;

	make_hosts_with("infiniband");
	open_node(&near);
	port = port_of(near.context);
	ck_assert_int_eq(port.link_layer, IBV_LINK_LAYER_INFINIBAND);
	ck_assert(port.lid == NEAR_LID && port.sm_lid && port.active_mtu == IBV_MTU_4096);
	ck_assert(!(port.flags & IBV_QPF_GRH_REQUIRED));
	ck_assert_int_eq(ibv_query_gid_table(near.context, entries, COUNT(entries), 0), 1);
	ck_assert_str_eq(gid_text(&entries[0].gid).text, NEAR_GID);
	ck_assert_int_eq(entries[0].gid_type, IBV_GID_TYPE_IB);
	ck_assert(entries[0].gid.global.interface_id == ibv_get_device_guid(near.context->device));
}

/* The peer is another process, on this host or the other, and its packets have a GRH or not. */
enum { IS_FAR = 1, HAS_GRH = 2, CASE_COUNT = 4 };

static struct process spawn_peer(void (*body)(int parent, uint16_t how), uint16_t how)
{
	make_hosts_with("infiniband");
	return (how & IS_FAR ? spawn_far : spawn)(body, how);
}

static struct ibv_ah_attr towards(bool is_far, bool has_grh)
{
	return (struct ibv_ah_attr){ .grh.dgid = gid_of(is_far ? FAR_GID : NEAR_GID),
				     .dlid = is_far ? FAR_LID : NEAR_LID,
				     .sl = SL,
				     .is_global = has_grh };
}

static void connect_by(int peer, struct ibv_ah_attr av)
{
	create_qp(&near, IBV_QPT_RC, 0);
	tell(peer, near.qp->qp_num);
	aim_along(near.qp, (struct ibv_qp_attr){
				   .dest_qp_num = hear(peer), .ah_attr = av, .timeout = PATIENT });
}

static void send_by_rc(int parent, uint16_t how)
{
	connect_by(parent, towards(false, how & HAS_GRH));
	hear(parent);
	post(&near,
	     &(struct ibv_send_wr){ .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED });
	completion(near.cq, IBV_WC_SUCCESS);
}

LOOP_TEST(rc_connects_by_lid_and_its_completions_name_the_peer, CASE_COUNT)
{
	struct process peer = spawn_peer(send_by_rc, _i);
	struct ibv_wc wc;

	connect_by(peer.fd, towards(_i & IS_FAR, _i & HAS_GRH));
	receive_at(&near, 0, 8);
	tell(peer.fd, 0);
	wc = completion(near.cq, IBV_WC_SUCCESS);
	ck_assert_int_eq(wc.slid, _i & IS_FAR ? FAR_LID : NEAR_LID);
	ck_assert_int_eq(wc.sl, SL);
	join(peer);
}

static void ask(int parent, uint16_t how)
{
	start_datagrams(&near, 0);
	send_along(&near, towards(false, how & HAS_GRH), hear(parent), "question");
	ck_assert_int_eq(expect_datagram(&near, "answer").slid, NEAR_LID);
}

LOOP_TEST(a_datagram_has_its_senders_lid_and_sl_and_a_grh_only_if_sent_with_one, CASE_COUNT)
{
	struct process peer = spawn_peer(ask, _i);
	struct ibv_ah_attr back;
	struct ibv_grh *grh;
	struct ibv_wc wc;

	start_datagrams(&near, 0);
	grh = memset(near.memory, UNTOUCHED, sizeof(*grh));
	tell(peer.fd, near.qp->qp_num);
	wc = expect_datagram(&near, "question");
	ck_assert_int_eq(wc.slid, _i & IS_FAR ? FAR_LID : NEAR_LID);
	ck_assert_int_eq(wc.sl, SL);
	ck_assert_int_eq(wc.wc_flags, _i & HAS_GRH ? IBV_WC_GRH : 0);
	if (_i & HAS_GRH) {
		ck_assert_str_eq(gid_text(&grh->sgid).text, _i & IS_FAR ? FAR_GID : NEAR_GID);
		ck_assert_str_eq(gid_text(&grh->dgid).text, NEAR_GID);
	} else {
		ck_assert(near.memory[0] == UNTOUCHED && grh->dgid.raw[15] == UNTOUCHED);
	}
	assert_ok(ibv_init_ah_from_wc(near.context, 1, &wc, grh, &back));
	send_along(&near, back, wc.src_qp, "answer");
	join(peer);
}

static void send_a_full_datagram(int parent, uint16_t how)
{
	struct ibv_ah_attr av = { .dlid = NEAR_LID, .port_num = 1 };
	struct ibv_send_wr wr = { .opcode = IBV_WR_SEND, .num_sge = 1 };

	start_datagrams(&near, 0);
	fill(near.memory, 4096, 1);
	wr.sg_list = &(struct ibv_sge){ (uintptr_t)near.memory, 4096, near.mr->lkey };
	wr.wr.ud.ah = ibv_create_ah(near.pd, &av);
	wr.wr.ud.remote_qpn = hear(parent);
	post(&near, &wr);
	hear(parent);
	assert_ok(ibv_destroy_ah(wr.wr.ud.ah));
}

TEST(the_mtu_is_4096_even_over_an_interface_with_1500)
{
	struct process peer = spawn_peer(send_a_full_datagram, IS_FAR);
	uint8_t expected[4096];

	create_qp(&near, IBV_QPT_UD, 0);
	aim_along(near.qp, (struct ibv_qp_attr){ 0 });
	receive_at(&near, 0, MEMORY_SIZE);
	tell(peer.fd, near.qp->qp_num);
	completion(near.cq, IBV_WC_SUCCESS);
	fill(expected, sizeof(expected), 1);
	ck_assert_mem_eq(near.memory + sizeof(struct ibv_grh), expected, sizeof(expected));
	tell(peer.fd, 0);
	join(peer);
}

/* No LID, a free one, one beyond the subnet, a group's, and the right one with a wrong GID. */
static const struct ibv_ah_attr wrong_vectors[] = {
	{ .dlid = 0 },
	{ .dlid = 9 },
	{ .dlid = 0x100 + NEAR_LID },
	{ .dlid = 0xc000 },
	{ .dlid = NEAR_LID, .is_global = true, .grh.dgid.raw = { 0xfe, 0x80, [15] = 2 } },
};

LOOP_TEST(a_datagram_to_a_wrong_lid_reaches_nobody, COUNT(wrong_vectors))
{
	make_hosts_with("infiniband");
	start_datagrams(&near, 0);
	start_datagrams(&far, 0);
	send_along(&near, wrong_vectors[_i], far.qp->qp_num, "wrong");
	send_along(&near, towards(false, false), far.qp->qp_num, "right");
	expect_datagram(&far, "right");
}

static void send_between(struct ibv_qp_attr sender, uint16_t pkey_index, bool arrives)
{
	create_qp(&near, IBV_QPT_RC, 0);
	create_qp(&far, IBV_QPT_RC, 0);
	sender.dest_qp_num = far.qp->qp_num;
	sender.timeout = arrives ? PATIENT : HASTY;
	aim_along(near.qp, sender);
	aim_along(far.qp, (struct ibv_qp_attr){ .dest_qp_num = near.qp->qp_num,
						.ah_attr.dlid = NEAR_LID,
						.pkey_index = pkey_index });
	receive_at(&far, 0, 8);
	perform(&near, request(IBV_WR_SEND, 8), arrives ? IBV_WC_SUCCESS : IBV_WC_RETRY_EXC_ERR);
	ck_assert_int_eq(ibv_poll_cq(far.cq, 1, &(struct ibv_wc){ 0 }), arrives);
}

LOOP_TEST(a_request_to_a_wrong_lid_runs_out_of_retries, COUNT(wrong_vectors))
{
	make_hosts_with("infiniband");
	send_between((struct ibv_qp_attr){ .ah_attr = wrong_vectors[_i] }, 0, false);
}

TEST(a_port_whose_address_gives_no_lid_reaches_only_itself)
{
	struct ibv_ah_attr av = { .dlid = FAR_LID, .port_num = 1 };
	int log;

	make_hosts_with("infiniband");
	run("ip addr flush dev eth0 && ip addr add 10.77.192.2/16 dev eth0");
	log = capture_stderr();
	start_datagrams(&near, 0);
	assert_null(ibv_create_ah(near.pd, &av), ENETUNREACH);
	expect_log(log, "cannot reach other hosts", "10.77.192.2");
	av.dlid = port_of(near.context).lid;
	send_along(&near, av, near.qp->qp_num, "to itself");
	ck_assert_int_eq(expect_datagram(&near, "to itself").slid, av.dlid);
}

/* Partitions */

enum { DEFAULT, FULL, LIMITED, EMPTY };

static void make_partitions(void)
{
	make_hosts_with("infiniband");
	assert_ok(setenv("URCM_PKEYS", "0xffff, 0x8001, 0x0001", 1));
}

static const struct {
	uint16_t sender, receiver;
	bool match;
} members[] = {
	{ FULL, FULL, true },	     { FULL, LIMITED, true },  { LIMITED, FULL, true },
	{ LIMITED, LIMITED, false }, { DEFAULT, FULL, false }, { FULL, DEFAULT, false },
};

LOOP_TEST(a_request_needs_one_partition_and_a_full_member, COUNT(members))
{
	make_partitions();
	send_between(
		(struct ibv_qp_attr){ .ah_attr.dlid = NEAR_LID, .pkey_index = members[_i].sender },
		members[_i].receiver, members[_i].match);
	ck_assert_int_eq(port_of(far.context).bad_pkey_cntr == 0, members[_i].match);
}

static void arm_path(struct ibv_qp *qp, uint16_t pkey_index)
{
	struct ibv_qp_attr attr = { .path_mig_state = IBV_MIG_ARMED,
				    .alt_ah_attr = towards(false, false),
				    .alt_pkey_index = pkey_index,
				    .alt_port_num = 1,
				    .alt_timeout = HASTY };

	attr.alt_ah_attr.port_num = 1;
	assert_ok(ibv_modify_qp(qp, &attr, IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE));
}

LOOP_TEST(a_qp_that_migrates_takes_the_partition_and_sl_of_its_alternate_path, 2)
{
	struct ibv_qp_attr attr = { .path_mig_state = IBV_MIG_MIGRATED };

	make_partitions();
	send_between((struct ibv_qp_attr){ .ah_attr.dlid = NEAR_LID }, DEFAULT, true);
	arm_path(near.qp, FULL);
	arm_path(far.qp, _i ? DEFAULT : FULL);
	assert_ok(ibv_modify_qp(near.qp, &attr, IBV_QP_PATH_MIG_STATE));
	receive_at(&far, 0, 8);
	perform(&near, request(IBV_WR_SEND, 8), _i ? IBV_WC_RETRY_EXC_ERR : IBV_WC_SUCCESS);
	if (_i)
		return;
	ck_assert_int_eq(completion(far.cq, IBV_WC_SUCCESS).sl, SL);
	assert_ok(ibv_query_qp(far.qp, &attr, IBV_QP_PKEY_INDEX, &(struct ibv_qp_init_attr){ 0 }));
	ck_assert(attr.pkey_index == FULL && attr.alt_pkey_index == DEFAULT);
}

static void send_as_each_member(int parent, uint16_t how)
{
	static const char *const names[] = { "default", "full", "limited" };
	static const uint16_t order[] = { DEFAULT, LIMITED, FULL };
	uint32_t qpn = hear(parent);

	for (int i = 0; i < COUNT(order); i++) {
		start_datagrams(&near, order[i]);
		send_along(&near, towards(false, false), qpn, names[order[i]]);
	}
	hear(parent);
}

LOOP_TEST(each_datagram_with_a_wrong_pkey_is_dropped_and_counted, 2)
{
	struct process peer;

	make_partitions();
	peer = (_i ? spawn_far : spawn)(send_as_each_member, 0);
	start_datagrams(&near, LIMITED);
	tell(peer.fd, near.qp->qp_num);
	expect_datagram(&near, "full");
	for (int ms = 0; ms < PATIENCE_MS && port_of(near.context).bad_pkey_cntr < 2; ms++)
		usleep(1000);
	ck_assert_int_eq(port_of(near.context).bad_pkey_cntr, 2);
	tell(peer.fd, 0);
	join(peer);
}

TEST(the_pkey_table_has_what_was_set_and_a_qp_cannot_use_an_empty_entry)
{
	struct ibv_qp_attr attr = { .pkey_index = EMPTY, .port_num = 1 };
	__be16 pkey;

	make_partitions();
	create_qp(&near, IBV_QPT_UD, 0);
	assert_ok(ibv_query_pkey(near.context, 1, FULL, &pkey));
	ck_assert_int_eq(be16toh(pkey), 0x8001);
	ck_assert_int_eq(ibv_get_pkey_index(near.context, 1, htobe16(0x0001)), LIMITED);
	ck_assert(!setup_move_qp(near.qp, &attr, IBV_QPS_INIT,
				 IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY));
	ck_assert_int_eq(errno, EINVAL);
}
