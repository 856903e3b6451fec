/* Moving data, through the real links. */
#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "ends.h"
#include "process.h"

static bool is_zero(const uint8_t *bytes, size_t size)
{
	return !size || (!bytes[0] && memcmp(bytes, bytes + 1, size - 1) == 0);
}

static struct ibv_sge piece(const struct end *end, size_t offset, uint32_t length)
{
	return (struct ibv_sge){ (uintptr_t)end->buffer + offset, length, end->mr->lkey };
}

/* Signalled, and aimed at the start of the server's buffer. */
static struct ibv_send_wr request(enum ibv_wr_opcode opcode, struct ibv_sge *sges, int count)
{
	struct ibv_send_wr wr = { .sg_list = sges,
				  .num_sge = count,
				  .opcode = opcode,
				  .send_flags = IBV_SEND_SIGNALED,
				  .imm_data = 0xabcd };

	wr.wr.rdma.remote_addr = (uintptr_t)server.buffer;
	wr.wr.rdma.rkey = server.mr->rkey;
	if (opcode == IBV_WR_ATOMIC_CMP_AND_SWP || opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
		wr.wr.atomic.compare_add = 1;
		wr.wr.atomic.rkey = server.mr->rkey;
	}
	return wr;
}

static struct ibv_wc perform(struct ibv_send_wr wr, enum ibv_wc_status status)
{
	struct ibv_send_wr *bad;

	assert_ok(ibv_post_send(client.id->qp, &wr, &bad));
	return completion(client.id->send_cq, status);
}

static const uint32_t sizes[] = { 0, 1, 7, 4096, 65535, 65536, 65537, BUFFER_SIZE / 2 - 3 };

LOOP_TEST(a_message_is_gathered_and_scattered, COUNT(sizes))
{
	uint32_t size = sizes[_i], third = size / 3, half = size / 2;
	struct ibv_wc wc;

	connect_pair();
	fill(client.buffer, size, 0);
	assert_ok(rdma_post_recvv(server.id, NULL,
				  (struct ibv_sge[]){ piece(&server, 0, half),
						      piece(&server, half + 1, size - half) },
				  2));
	perform(request(IBV_WR_SEND_WITH_IMM,
			(struct ibv_sge[]){ piece(&client, 0, third),
					    { 0 },
					    piece(&client, third, size - third) },
			3),
		IBV_WC_SUCCESS);
	wc = completion(server.id->recv_cq, IBV_WC_SUCCESS);
	ck_assert(wc.opcode == IBV_WC_RECV && wc.wc_flags == IBV_WC_WITH_IMM &&
		  wc.imm_data == 0xabcd);
	ck_assert_uint_eq(wc.byte_len, size);
	ck_assert_uint_eq(wc.qp_num, server.id->qp->qp_num);
	ck_assert(memcmp(server.buffer, client.buffer, half) == 0);
	ck_assert(memcmp(server.buffer + half + 1, client.buffer + half, size - half) == 0);
	ck_assert(!server.buffer[half] && !server.buffer[size + 1]);
}

LOOP_TEST(what_is_written_can_be_read_back, COUNT(sizes))
{
	uint32_t size = sizes[_i], half = size / 2;
	uint8_t *copy;

	connect_pair();
	copy = client.buffer + BUFFER_SIZE / 2;
	fill(client.buffer, size, 0);
	post_recv(&server, 0, 0);
	perform(request(IBV_WR_RDMA_WRITE_WITH_IMM, (struct ibv_sge[]){ piece(&client, 0, size) },
			1),
		IBV_WC_SUCCESS);
	ck_assert_uint_eq(completion(server.id->recv_cq, IBV_WC_SUCCESS).byte_len, size);
	perform(request(IBV_WR_RDMA_READ,
			(struct ibv_sge[]){ piece(&client, BUFFER_SIZE / 2, half),
					    piece(&client, BUFFER_SIZE / 2 + half, size - half) },
			2),
		IBV_WC_SUCCESS);
	ck_assert(memcmp(copy, client.buffer, size) == 0);
	ck_assert(!server.buffer[size] && !copy[size]);
}

TEST(atomics_return_the_old_value)
{
	uint64_t *old, *word;
	struct ibv_send_wr wr;
	struct ibv_sge result;

	connect_pair();
	old = (uint64_t *)client.buffer, word = (uint64_t *)server.buffer;
	result = piece(&client, 0, 8);
	*word = UINT32_MAX;
	perform(request(IBV_WR_ATOMIC_FETCH_AND_ADD, &result, 1), IBV_WC_SUCCESS);
	ck_assert(*old == UINT32_MAX && *word == UINT64_C(1) << 32);
	wr = request(IBV_WR_ATOMIC_CMP_AND_SWP, &result, 1);
	wr.wr.atomic.swap = 42;
	perform(wr, IBV_WC_SUCCESS);
	ck_assert(*old == UINT64_C(1) << 32 && *word == *old);
	wr.wr.atomic.compare_add = *old;
	perform(wr, IBV_WC_SUCCESS);
	ck_assert_uint_eq(*word, 42);
}

TEST(inline_data_is_taken_when_posted_and_waits_out_an_unready_receiver)
{
	char text[] = "as posted";

	connect_pair();
	assert_ok(ibv_modify_qp(server.id->qp, &(struct ibv_qp_attr){ .min_rnr_timer = 12 },
				IBV_QP_MIN_RNR_TIMER));
	assert_ok(rdma_post_send(client.id, NULL, text, sizeof(text), NULL, IBV_SEND_INLINE));
	memset(text, 0, sizeof(text));
	await_sleep();
	post_recv(&server, 0, 64);
	expect_text(&server, "as posted");
}

enum fault { WRONG_KEY, OTHER_PD, NO_RIGHT, PAST_THE_END, BEFORE_THE_START, DEREGISTERED, FAULTS };

/* A key with which @address is not to be had for @size bytes. */
static uint32_t spoilt_key(enum fault fault, struct end *end, size_t size)
{
	static struct ibv_mr *mr;
	uint32_t key;

	mr = ibv_reg_mr(fault == OTHER_PD ? ibv_alloc_pd(end->id->verbs) : end->id->pd,
			end->buffer + (fault == BEFORE_THE_START), size - (fault == PAST_THE_END),
			fault == NO_RIGHT ? 0 : ALL_ACCESS);
	key = mr->rkey + (fault == WRONG_KEY);
	if (fault == DEREGISTERED)
		assert_ok(ibv_dereg_mr(mr));
	return key;
}

static const enum ibv_wr_opcode remote_opcodes[] = { IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ,
						     IBV_WR_ATOMIC_FETCH_AND_ADD };
enum { REMOTE_CASES = FAULTS * COUNT(remote_opcodes), SEVERAL_PACKETS = 200000 };

LOOP_TEST(a_bad_remote_key_range_or_right_is_an_error_and_touches_nothing, REMOTE_CASES)
{
	enum ibv_wr_opcode opcode = remote_opcodes[_i / FAULTS];
	bool is_atomic = opcode == IBV_WR_ATOMIC_FETCH_AND_ADD,
	     is_read = opcode == IBV_WR_RDMA_READ;
	size_t size = is_atomic ? 8 : SEVERAL_PACKETS;
	struct ibv_async_event event;
	struct ibv_send_wr wr;
	struct ibv_sge sge;

	connect_pair();
	fill(is_read ? server.buffer : client.buffer, size, 0);
	sge = piece(&client, 0, size);
	wr = request(opcode, &sge, 1);
	*(is_atomic ? &wr.wr.atomic.rkey : &wr.wr.rdma.rkey) =
		spoilt_key(_i % FAULTS, &server, size);
	perform(wr, IBV_WC_REM_ACCESS_ERR);
	ck_assert(is_zero(is_read ? client.buffer : server.buffer, size));
	assert_ok(ibv_get_async_event(server.id->verbs, &event));
	ck_assert(event.event_type == IBV_EVENT_QP_ACCESS_ERR && event.element.qp == server.id->qp);
	ibv_ack_async_event(&event);
}

TEST(even_a_read_of_many_segments_is_refused_whole)
{
	struct ibv_sge sge;
	struct ibv_send_wr wr;

	connect_pair();
	fill(server.buffer, BUFFER_SIZE, 0);
	sge = piece(&client, 0, BUFFER_SIZE);
	wr = request(IBV_WR_RDMA_READ, &sge, 1);
	wr.wr.rdma.remote_addr++;
	perform(wr, IBV_WC_REM_ACCESS_ERR);
	ck_assert(is_zero(client.buffer, BUFFER_SIZE));
}

LOOP_TEST(so_is_a_bad_local_one, FAULTS * 2)
{
	bool is_read = _i >= FAULTS || _i == NO_RIGHT; /* reading one's own memory needs no right */
	struct ibv_sge sge;

	connect_pair();
	fill(is_read ? server.buffer : client.buffer, SEVERAL_PACKETS, 0);
	sge = piece(&client, 0, SEVERAL_PACKETS);
	sge.lkey = spoilt_key(_i % FAULTS, &client, SEVERAL_PACKETS);
	perform(request(is_read ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE, &sge, 1),
		IBV_WC_LOC_PROT_ERR);
	ck_assert(is_zero(is_read ? client.buffer : server.buffer, SEVERAL_PACKETS));
	ck_assert_int_eq(qp_state(client.id->qp), IBV_QPS_ERR);
}

LOOP_TEST(and_a_bad_one_in_a_receive, FAULTS + 1)
{
	bool is_short = _i == FAULTS;
	struct ibv_sge sges[2];

	connect_pair();
	fill(client.buffer, 200, 0);
	sges[0] = piece(&server, 100, 100);
	sges[1] = piece(&server, 0, is_short ? 99 : 100);
	if (!is_short)
		sges[1].lkey = spoilt_key(_i, &server, 100);
	assert_ok(rdma_post_recvv(server.id, NULL, sges, 2));
	post_recv(&server, 0, 200);
	perform(request(IBV_WR_SEND, (struct ibv_sge[]){ piece(&client, 0, 200) }, 1),
		is_short ? IBV_WC_REM_INV_REQ_ERR : IBV_WC_REM_OP_ERR);
	completion(server.id->recv_cq, is_short ? IBV_WC_LOC_LEN_ERR : IBV_WC_LOC_PROT_ERR);
	completion(server.id->recv_cq, IBV_WC_WR_FLUSH_ERR);
	ck_assert(is_zero(server.buffer, 200));
}

LOOP_TEST(a_qp_without_the_right_refuses_too, COUNT(remote_opcodes))
{
	connect_pair();
	fill(client.buffer, 8, 0);
	assert_ok(ibv_modify_qp(server.id->qp, &(struct ibv_qp_attr){ 0 }, IBV_QP_ACCESS_FLAGS));
	perform(request(remote_opcodes[_i], (struct ibv_sge[]){ piece(&client, 0, 8) }, 1),
		IBV_WC_REM_INV_REQ_ERR);
	ck_assert(is_zero(server.buffer, 8));
}

TEST(a_region_can_be_addressed_from_another_base)
{
	static struct ibv_mr *mr;
	uint64_t iova;

	connect_pair();
	iova = (uintptr_t)(server.buffer + 100) % getpagesize();
	assert_null(ibv_reg_mr_iova(server.id->pd, server.buffer + 100, 100, iova + 1, ALL_ACCESS),
		    EINVAL);
	mr = ibv_reg_mr_iova(server.id->pd, server.buffer + 100, 100, iova, ALL_ACCESS);
	assert_ok(rdma_post_write(client.id, NULL, "moved", 6, NULL,
				  IBV_SEND_INLINE | IBV_SEND_SIGNALED, iova + 16, mr->rkey));
	completion(client.id->send_cq, IBV_WC_SUCCESS);
	ck_assert_str_eq((char *)server.buffer + 116, "moved");
}

TEST(a_gibibyte_registers_without_locking_or_becoming_resident)
{
	const size_t size = 1 << 30, pages = size / getpagesize();
	uint8_t *memory = mmap(NULL, size, PROT_READ | PROT_WRITE,
			       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	uint8_t *is_resident = malloc(pages);
	struct ibv_mr *mr;

	assert_ok(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ 0, 0 }));
	connect_pair();
	mr = ibv_reg_mr(server.id->pd, memory, size, ALL_ACCESS);
	ck_assert_ptr_nonnull(mr);
	assert_ok(mincore(memory, size, is_resident));
	ck_assert(is_zero(is_resident, pages));
	assert_ok(rdma_post_write(client.id, NULL, "end", 4, NULL,
				  IBV_SEND_INLINE | IBV_SEND_SIGNALED, (uintptr_t)memory + size - 4,
				  mr->rkey));
	completion(client.id->send_cq, IBV_WC_SUCCESS);
	ck_assert_str_eq((char *)memory + size - 4, "end");
	assert_ok(ibv_dereg_mr(mr));
	free(is_resident);
}

static void watch_last_byte(int parent, uint16_t port)
{
	uint8_t *expected = malloc(BUFFER_SIZE);

	fill(expected, BUFFER_SIZE, 0);
	connect_and_wait(parent, port);
	while (!atomic_load((_Atomic uint8_t *)&client.buffer[BUFFER_SIZE - 1]))
		continue;
	ck_assert(memcmp(client.buffer, expected, BUFFER_SIZE) == 0);
	hear(parent);
	free(expected);
}

TEST(a_target_that_only_watches_its_memory_gets_all_before_the_last_byte)
{
	struct process peer = spawn(watch_last_byte, listen_at(ip("127.0.0.1", 0)));
	uint64_t address;

	accept_next(&server);
	fill(server.buffer, BUFFER_SIZE, 0);
	address = hear(peer.fd);
	tell(peer.fd, 0);
	assert_ok(rdma_post_write(server.id, NULL, server.buffer, BUFFER_SIZE, server.mr,
				  IBV_SEND_SIGNALED, address, hear(peer.fd)));
	completion(server.id->send_cq, IBV_WC_SUCCESS);
	tell(peer.fd, 0);
	join(peer);
}

/* Write from and read into parts of our own buffer, many times more than the rings hold. */
static void flood(struct end *end, int other, unsigned salt)
{
	enum { PART = BUFFER_SIZE / 4, ROUNDS = 16 };
	uint8_t *source = end->buffer, *written = source + PART, *fetched = written + PART;
	uint64_t address;
	uint32_t rkey;
	struct ibv_wc wc;

	fill(source, PART, salt);
	tell(other, (uintptr_t)end->buffer);
	tell(other, end->mr->rkey);
	address = hear(other);
	rkey = hear(other);
	for (int i = 0; i < ROUNDS; i++) {
		assert_ok(rdma_post_write(end->id, NULL, source, PART, end->mr, 0, address + PART,
					  rkey));
		assert_ok(rdma_post_read(end->id, NULL, fetched, PART, end->mr, IBV_SEND_SIGNALED,
					 address, rkey));
	}
	for (int i = 0; i < ROUNDS; i++) {
		ck_assert_int_eq(rdma_get_send_comp(end->id, &wc), 1);
		ck_assert_int_eq(wc.status, IBV_WC_SUCCESS);
	}
	tell(other, 0);
	hear(other);
	fill(source, PART, !salt);
	ck_assert(memcmp(written, source, PART) == 0 && memcmp(fetched, source, PART) == 0);
}

static void connect_and_flood(int parent, uint16_t port)
{
	connect_to(&client, ip("127.0.0.1", port));
	flood(&client, parent, 1);
}

TEST(two_full_rings_do_not_deadlock)
{
	struct process peer = spawn(connect_and_flood, listen_at(ip("127.0.0.1", 0)));

	accept_next(&server);
	flood(&server, peer.fd, 0);
	join(peer);
}

static struct ibv_ah *look_up_server(void)
{
	open_end(&listener, RDMA_PS_UDP);
	open_end(&client, RDMA_PS_UDP);
	start_connecting(&client, ip("127.0.0.2", listen_at(ip("127.0.0.2", 0))));
	take_request(&server);
	assert_ok(rdma_accept(server.id, NULL));
	expect(&client, RDMA_CM_EVENT_ESTABLISHED, 0);
	return ibv_create_ah(client.id->pd, &client.event.param.ud.ah_attr);
}

static void try_datagram(struct ibv_ah *ah, uint32_t qkey, uint32_t length,
			 enum ibv_wc_status status)
{
	struct ibv_sge sge = piece(&client, 0, length);
	struct ibv_send_wr wr = request(IBV_WR_SEND, &sge, 1);

	wr.wr.ud.ah = ah;
	wr.wr.ud.remote_qpn = server.id->qp->qp_num;
	wr.wr.ud.remote_qkey = qkey;
	perform(wr, status);
}

static void send_datagram(struct ibv_ah *ah, uint32_t qkey, uint32_t length)
{
	try_datagram(ah, qkey, length, IBV_WC_SUCCESS);
}

TEST(a_datagram_can_be_answered_from_its_completion)
{
	static const uint8_t addresses[] = { 127, 0, 0, 1, 127, 0, 0, 2 };
	struct ibv_ah *there = look_up_server(), *back;
	struct ibv_wc wc;

	send_datagram(there, RDMA_UDP_QKEY, 5);
	wc = completion(server.id->recv_cq, IBV_WC_SUCCESS);
	ck_assert_uint_eq(wc.byte_len, 45);
	ck_assert_mem_eq(server.buffer + 32, addresses, sizeof(addresses));
	back = ibv_create_ah_from_wc(server.id->pd, &wc, (struct ibv_grh *)server.buffer, 1);
	post_recv(&client, 0, 64);
	assert_ok(rdma_post_ud_send(server.id, NULL, "back", 5, NULL, IBV_SEND_INLINE, back,
				    wc.src_qp));
	ck_assert_uint_eq(completion(client.id->recv_cq, IBV_WC_SUCCESS).src_qp,
			  server.id->qp->qp_num);
	ck_assert_str_eq((char *)client.buffer + 40, "back");
	assert_ok(ibv_destroy_ah(back));
	assert_ok(ibv_destroy_ah(there));
}

TEST(datagrams_that_do_not_fit_are_lost_and_the_qp_carries_on)
{
	struct ibv_ah *ah = look_up_server();

	send_datagram(ah, RDMA_UDP_QKEY + 1, 1);
	send_datagram(ah, 0x80000000, 2); /* asks for the QP's own key */
	ck_assert_uint_eq(completion(server.id->recv_cq, IBV_WC_SUCCESS).byte_len, 42);
	send_datagram(ah, RDMA_UDP_QKEY, 3); /* no receive is posted */
	post_recv(&server, 0, 43);
	post_recv(&server, 0, 45);
	send_datagram(ah, RDMA_UDP_QKEY, 4);
	send_datagram(ah, RDMA_UDP_QKEY, 5);
	completion(server.id->recv_cq, IBV_WC_LOC_LEN_ERR);
	ck_assert_uint_eq(completion(server.id->recv_cq, IBV_WC_SUCCESS).byte_len, 45);
	assert_ok(ibv_destroy_ah(ah));
}

TEST(a_datagram_above_the_mtu_fails_at_the_sender)
{
	struct ibv_ah *ah = look_up_server();
	struct ibv_port_attr port;

	assert_ok(ibv_query_port(ah->context, 1, &port));
	send_datagram(ah, RDMA_UDP_QKEY + 1, 128U << port.active_mtu);
	try_datagram(ah, RDMA_UDP_QKEY, (128U << port.active_mtu) + 1, IBV_WC_LOC_LEN_ERR);
	ck_assert_int_eq(ibv_poll_cq(server.id->recv_cq, 1, &(struct ibv_wc){ 0 }), 0);
	try_datagram(ah, RDMA_UDP_QKEY, 1, IBV_WC_WR_FLUSH_ERR);
	assert_ok(ibv_destroy_ah(ah));
}
