#include "ends.h"

#include <netdb.h>
#include <stdlib.h>
#include <time.h>

struct end listener, client, server;

static union address *next_address(void)
{
	static union address addresses[8];
	static unsigned count;

	return memset(&addresses[count++ % COUNT(addresses)], 0, sizeof(union address));
}

struct sockaddr *ip(const char *host, uint16_t port)
{
	union address *address = next_address();
	struct addrinfo *found;

	ck_assert_int_eq(
		getaddrinfo(host, NULL, &(struct addrinfo){ .ai_flags = AI_NUMERICHOST }, &found),
		0);
	memcpy(address, found->ai_addr, found->ai_addrlen);
	address->v4.sin_port = htons(port);
	freeaddrinfo(found);
	return &address->any;
}

struct sockaddr *ib(const char *gid, uint64_t sid, uint64_t mask)
{
	union address *address = next_address();

	address->ib = (struct sockaddr_ib){ AF_IB, 0xffff, .sib_sid = htobe64(sid),
					    .sib_sid_mask = htobe64(mask) };
	ck_assert_int_eq(inet_pton(AF_INET6, gid, &address->ib.sib_addr), 1);
	return &address->any;
}

void expect(struct end *end, enum rdma_cm_event_type type, int status)
{
	struct rdma_cm_event *event = &end->event;

	ck_assert_msg(is_readable(end->channel->fd, PATIENCE_MS), "no %s", rdma_event_str(type));
	assert_step(setup_take_event(end->channel, event,
				     type == RDMA_CM_EVENT_USER ? NULL : end->data));
	ck_assert_msg(event->event == type && event->status == status,
		      "%s (%d) in place of %s (%d)", rdma_event_str(event->event), event->status,
		      rdma_event_str(type), status);
}

void expect_nothing(struct end *end)
{
	ck_assert(!is_readable(end->channel->fd, QUIET_MS));
}

void open_end(struct end *end, enum rdma_port_space space)
{
	if (!end->channel)
		end->channel = rdma_create_event_channel();
	ck_assert_ptr_nonnull(end->channel);
	assert_ok(rdma_create_id(end->channel, &end->id, end, space));
}

void add_qp(struct end *end)
{
	struct ibv_qp_init_attr attr = { .cap = { DEPTH, DEPTH, 4, 4, 256 },
					 .qp_type = end->id->qp_type };

	assert_ok(rdma_create_qp(end->id, NULL, &attr));
	end->buffer = calloc(1, BUFFER_SIZE);
	end->mr = ibv_reg_mr(end->id->pd, end->buffer, BUFFER_SIZE, ALL_ACCESS);
	ck_assert_ptr_nonnull(end->mr);
}

void close_id(struct end *end)
{
	rdma_destroy_qp(end->id);
	if (end->mr)
		assert_ok(rdma_dereg_mr(end->mr));
	free(end->buffer);
	assert_ok(rdma_destroy_id(end->id));
	*end = (struct end){ .channel = end->channel };
}

uint16_t listen_at(struct sockaddr *address)
{
	if (!listener.id)
		open_end(&listener, RDMA_PS_TCP);
	assert_step(setup_listen(listener.id, address, 0));
	return ntohs(rdma_get_src_port(listener.id));
}

void route_to(struct end *end, struct sockaddr *address)
{
	if (!end->id)
		open_end(end, RDMA_PS_TCP);
	assert_step(setup_route(end->id, address));
}

void start_connecting(struct end *end, struct sockaddr *address)
{
	route_to(end, address);
	add_qp(end);
	assert_ok(rdma_connect(end->id, NULL));
}

void adopt_request(struct end *end)
{
	expect(&listener, RDMA_CM_EVENT_CONNECT_REQUEST, 0);
	end->channel = listener.channel;
	end->id = listener.event.id;
}

void take_request(struct end *end)
{
	adopt_request(end);
	add_qp(end);
	post_recv(end, 0, 1024);
}

void accept_next(struct end *end)
{
	take_request(end);
	assert_ok(rdma_accept(end->id, NULL));
	expect(end, RDMA_CM_EVENT_ESTABLISHED, 0);
}

void connect_to(struct end *end, struct sockaddr *address)
{
	start_connecting(end, address);
	post_recv(end, 0, 1024);
	expect(end, RDMA_CM_EVENT_ESTABLISHED, 0);
}

void connect_pair_on(const char *host)
{
	start_connecting(&client, ip(host, listen_at(ip(host, 0))));
	adopt_request(&server);
	add_qp(&server);
	assert_ok(rdma_accept(server.id, NULL));
	expect(&client, RDMA_CM_EVENT_ESTABLISHED, 0);
	expect(&server, RDMA_CM_EVENT_ESTABLISHED, 0);
}

void connect_pair(void)
{
	connect_pair_on("127.0.0.1");
}

struct ibv_wc completion(struct ibv_cq *cq, enum ibv_wc_status status)
{
	time_t limit = time(NULL) + PATIENCE_MS / 1000;
	struct ibv_wc wc;

	while (ibv_poll_cq(cq, 1, &wc) == 0)
		if (time(NULL) > limit)
			ck_abort_msg("no completion");
	ck_assert_str_eq(ibv_wc_status_str(wc.status), ibv_wc_status_str(status));
	return wc;
}

enum ibv_qp_state qp_state(struct ibv_qp *qp)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	assert_ok(ibv_query_qp(qp, &attr, IBV_QP_STATE, &init));
	return attr.qp_state;
}

void post_recv(struct end *end, size_t offset, size_t length)
{
	assert_ok(rdma_post_recv(end->id, end->buffer + offset, end->buffer + offset, length,
				 end->mr));
}

void send_text(struct end *end, const char *text)
{
	assert_ok(rdma_post_send(end->id, NULL, (void *)text, strlen(text) + 1, NULL,
				 IBV_SEND_INLINE | IBV_SEND_SIGNALED));
	completion(end->id->send_cq, IBV_WC_SUCCESS);
}

void expect_text(struct end *end, const char *text)
{
	ck_assert_uint_eq(completion(end->id->recv_cq, IBV_WC_SUCCESS).byte_len, strlen(text) + 1);
	ck_assert_str_eq((char *)end->buffer, text);
}

void exchange(struct end *first, struct end *second)
{
	post_recv(first, 0, 1024);
	post_recv(second, 0, 1024);
	send_text(first, "there");
	expect_text(second, "there");
	send_text(second, "and back");
	expect_text(first, "and back");
}

void fill(uint8_t *bytes, size_t size, unsigned salt)
{
	for (size_t i = 0; i < size; i++)
		bytes[i] = 1 + (i * 31 + i / 251 + salt) % 255;
}

void add_small_qp(struct rdma_cm_id *id)
{
	static struct ibv_qp_init_attr attr = { .cap = { 1, 1, 1, 1, 0 }, .qp_type = IBV_QPT_RC };

	if (!attr.send_cq)
		attr.send_cq = attr.recv_cq = ibv_create_cq(id->verbs, DEPTH, NULL, NULL, 0);
	assert_ok(rdma_create_qp(id, NULL, &attr));
}
