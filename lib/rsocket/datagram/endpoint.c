/* A datagram socket's UD QPs. */
#include <stdlib.h>

#include "rsocket/buffer.h"
#include "rsocket/datagram/datagram.h"
#include "rsocket/service.h"
#include "wire/grh.h"

enum { MAX_MESSAGE = 2048, BUFFER_SIZE = GRH_SIZE + MAX_MESSAGE, COMPLETIONS_PER_POLL = 32 };
enum { SEND_WR_ID, RECEIVE_WR_ID };

static uint8_t *receive_buffer(const struct ud_endpoint *endpoint, uint64_t number)
{
	return (uint8_t *)endpoint->mr->addr + number % endpoint->receive_count * BUFFER_SIZE;
}

static int post_receive(const struct ud_endpoint *endpoint, uint64_t number)
{
	struct ibv_sge sge = { (uintptr_t)receive_buffer(endpoint, number), BUFFER_SIZE,
			       endpoint->mr->lkey };
	struct ibv_recv_wr *refused, wr = { RECEIVE_WR_ID, NULL, &sge, 1 };

	return ibv_post_recv(endpoint->id->qp, &wr, &refused);
}

/* The id gets no requests. It listens so that other hosts can reach its address. */
static bool open_endpoint(struct rsocket *socket, struct ud_endpoint *endpoint)
{
	struct ibv_qp_init_attr init = { .cap = { endpoint->send_count, endpoint->receive_count, 1,
						  1 },
					 .qp_type = IBV_QPT_UD,
					 .sq_sig_all = 1 };
	uint32_t count = endpoint->send_count + endpoint->receive_count;
	union address any_port = endpoint->address;

	address_set_service(&any_port, 0);
	if (service_create_id(socket, RDMA_PS_UDP, &endpoint->id) ||
	    rdma_bind_addr(endpoint->id, &any_port.any) || !endpoint->id->verbs ||
	    rdma_listen(endpoint->id, 1))
		return false;
	init.send_cq = init.recv_cq = endpoint->cq =
		service_create_cq(socket, endpoint->id->verbs, count);
	endpoint->mr = buffer_create(endpoint->id->pd, (size_t)count * BUFFER_SIZE,
				     IBV_ACCESS_LOCAL_WRITE);
	if (!endpoint->cq || !endpoint->mr || rdma_create_qp(endpoint->id, NULL, &init))
		return false;
	for (uint32_t i = 0; i < endpoint->receive_count; i++)
		if (post_receive(endpoint, i))
			return false;
	return true;
}

struct ud_endpoint *ud_endpoint_at(struct rsocket *socket, const union address *local)
{
	const struct options *options = &socket->options;
	union address address = address_unmapped(local);
	struct ud_endpoint *endpoint;

	address_set_service(&address, address_port(&socket->local.any));
	list_for_each_entry(struct ud_endpoint, known, &socket->datagrams->endpoints, in_socket)
		if (address_equal(&known->address, &address))
			return known;
	endpoint =
		calloc(1, sizeof(*endpoint) + options->receive_queue * sizeof(*endpoint->lengths));
	if (!endpoint)
		return NULL;
	endpoint->address = address;
	endpoint->receive_count = options->receive_queue;
	endpoint->send_count = options->send_queue;
	if (!open_endpoint(socket, endpoint)) {
		ud_endpoint_destroy(endpoint);
		return NULL;
	}
	list_append(&socket->datagrams->endpoints, &endpoint->in_socket);
	/* Wake any sleeping thread, so that it arms the new CQ too. */
	socket->is_armed = false;
	socket_notify(socket);
	return endpoint;
}

void ud_endpoint_destroy(struct ud_endpoint *endpoint)
{
	list_remove(&endpoint->in_socket);
	rdma_destroy_qp(endpoint->id);
	if (endpoint->cq)
		ibv_destroy_cq(endpoint->cq);
	buffer_destroy(endpoint->mr);
	if (endpoint->id)
		rdma_destroy_id(endpoint->id);
	free(endpoint);
}

bool ud_endpoint_progress(struct ud_endpoint *endpoint)
{
	struct ibv_wc completions[COMPLETIONS_PER_POLL];
	bool has_any = false;
	int count;

	do {
		count = ibv_poll_cq(endpoint->cq, COMPLETIONS_PER_POLL, completions);
		for (const struct ibv_wc *wc = completions; wc < completions + count; wc++) {
			if (wc->wr_id == SEND_WR_ID)
				endpoint->completed++;
			else if (wc->status != IBV_WC_WR_FLUSH_ERR)
				endpoint->lengths[endpoint->received++ % endpoint->receive_count] =
					wc->status ? 0 : wc->byte_len - GRH_SIZE;
		}
		has_any |= count > 0;
	} while (count == COMPLETIONS_PER_POLL);
	return has_any;
}

bool ud_endpoint_fits(const struct destination *to, size_t size)
{
	return size <=
	       MIN(to->mtu, MAX_MESSAGE) - ud_header_encode(&to->endpoint->address,
							    (uint8_t[DATAGRAM_MAX_HEADER]){ 0 });
}

int ud_endpoint_send(const struct destination *to, struct cursor *data)
{
	struct ud_endpoint *endpoint = to->endpoint;
	uint8_t *buffer =
		(uint8_t *)endpoint->mr->addr +
		(endpoint->receive_count + endpoint->posted % endpoint->send_count) * BUFFER_SIZE;
	struct ibv_sge sge = { (uintptr_t)buffer, 0, endpoint->mr->lkey };
	struct ibv_send_wr *refused,
		wr = { SEND_WR_ID, NULL,	&sge,
		       1,	   IBV_WR_SEND, .wr.ud = { to->ah, to->qpn, RDMA_UDP_QKEY } };
	struct cursor after = *data;
	size_t header_size;
	int err;

	if (ud_endpoint_is_full(endpoint))
		return -EAGAIN;
	header_size = ud_header_encode(&endpoint->address, buffer);
	sge.length = header_size + data->left;
	cursor_read(&after, buffer + header_size, data->left);
	err = ibv_post_send(endpoint->id->qp, &wr, &refused);
	if (err)
		return -err;
	endpoint->posted++;
	*data = after;
	return 0;
}

bool ud_endpoint_peek(struct ud_endpoint *endpoint, union address *source, struct iovec *payload)
{
	for (; endpoint->read != endpoint->received; ud_endpoint_drop(endpoint)) {
		uint8_t *message = receive_buffer(endpoint, endpoint->read) + GRH_SIZE;
		size_t size = endpoint->lengths[endpoint->read % endpoint->receive_count];
		size_t header_size = ud_header_decode(source, message, size);

		if (header_size) {
			address_set_gid(source, (union ibv_gid[]){ address_gid(&source->any) },
					address_scope(&endpoint->address.any));
			*payload = (struct iovec){ message + header_size, size - header_size };
			return true;
		}
	}
	return false;
}

void ud_endpoint_drop(struct ud_endpoint *endpoint)
{
	post_receive(endpoint, endpoint->read++);
}
