/* A datagram socket's UD QPs. */
#include <stdlib.h>

#include "rsocket/buffer.h"
#include "rsocket/datagram.h"
#include "rsocket/service.h"
#include "wire/grh.h"

enum { MAX_MESSAGE = 2048, BUFFER_SIZE = GRH_SIZE + MAX_MESSAGE, COMPLETIONS_PER_POLL = 32 };
enum { SEND_WR_ID, RECEIVE_WR_ID };

static uint8_t *receive_buffer(const struct station *station, uint64_t number)
{
	return (uint8_t *)station->mr->addr + number % station->receive_count * BUFFER_SIZE;
}

static int post_receive(const struct station *station, uint64_t number)
{
	struct ibv_sge sge = { (uintptr_t)receive_buffer(station, number), BUFFER_SIZE,
			       station->mr->lkey };
	struct ibv_recv_wr *refused, wr = { RECEIVE_WR_ID, NULL, &sge, 1 };

	return ibv_post_recv(station->id->qp, &wr, &refused);
}

/* Nobody asks this id for its QP. It listens so that other hosts can reach the address. */
static bool open_station(struct rsocket *socket, struct station *station)
{
	struct ibv_qp_init_attr init = { .cap = { station->send_count, station->receive_count, 1,
						  1 },
					 .qp_type = IBV_QPT_UD,
					 .sq_sig_all = 1 };
	uint32_t count = station->send_count + station->receive_count;
	union address any_port = station->address;

	address_set_service(&any_port, 0);
	if (service_create_id(socket, RDMA_PS_UDP, &station->id) ||
	    rdma_bind_addr(station->id, &any_port.any) || !station->id->verbs ||
	    rdma_listen(station->id, 1))
		return false;
	init.send_cq = init.recv_cq = station->cq =
		service_create_cq(socket, station->id->verbs, count);
	station->mr =
		buffer_create(station->id->pd, (size_t)count * BUFFER_SIZE, IBV_ACCESS_LOCAL_WRITE);
	if (!station->cq || !station->mr || rdma_create_qp(station->id, NULL, &init))
		return false;
	for (uint32_t i = 0; i < station->receive_count; i++)
		if (post_receive(station, i))
			return false;
	return true;
}

struct station *station_at(struct rsocket *socket, const union address *local)
{
	const struct options *options = &socket->options;
	union address address = address_unmapped(local);
	struct station *station;

	address_set_service(&address, address_port(&socket->local.any));
	list_for_each(node, &socket->datagrams->stations) {
		station = container_of(node, struct station, in_socket);
		if (address_equal(&station->address, &address))
			return station;
	}
	station = calloc(1, sizeof(*station) + options->receive_queue * sizeof(*station->lengths));
	if (!station)
		return NULL;
	station->address = address;
	station->receive_count = options->receive_queue;
	station->send_count = options->send_queue;
	if (!open_station(socket, station)) {
		station_destroy(station);
		return NULL;
	}
	list_append(&socket->datagrams->stations, &station->in_socket);
	/* A sleeper has to wake and arm this CQ too. */
	socket->is_armed = false;
	socket_notify(socket);
	return station;
}

void station_destroy(struct station *station)
{
	list_remove(&station->in_socket);
	rdma_destroy_qp(station->id);
	if (station->cq)
		ibv_destroy_cq(station->cq);
	buffer_destroy(station->mr);
	if (station->id)
		rdma_destroy_id(station->id);
	free(station);
}

bool station_progress(struct station *station)
{
	struct ibv_wc completions[COMPLETIONS_PER_POLL];
	bool has_any = false;
	int count;

	do {
		count = ibv_poll_cq(station->cq, COMPLETIONS_PER_POLL, completions);
		for (const struct ibv_wc *wc = completions; wc < completions + count; wc++) {
			if (wc->wr_id == SEND_WR_ID)
				station->completed++;
			else if (wc->status != IBV_WC_WR_FLUSH_ERR)
				station->lengths[station->received++ % station->receive_count] =
					wc->status ? 0 : wc->byte_len - GRH_SIZE;
		}
		has_any |= count > 0;
	} while (count == COMPLETIONS_PER_POLL);
	return has_any;
}

bool station_fits(const struct destination *to, size_t size)
{
	return size <=
	       MIN(to->mtu, MAX_MESSAGE) -
		       ud_header_encode(&to->station->address, (uint8_t[DATAGRAM_MAX_HEADER]){ 0 });
}

int station_send(const struct destination *to, struct cursor *data)
{
	struct station *station = to->station;
	uint8_t *buffer =
		(uint8_t *)station->mr->addr +
		(station->receive_count + station->posted % station->send_count) * BUFFER_SIZE;
	struct ibv_sge sge = { (uintptr_t)buffer, 0, station->mr->lkey };
	struct ibv_send_wr *refused,
		wr = { SEND_WR_ID, NULL,	&sge,
		       1,	   IBV_WR_SEND, .wr.ud = { to->ah, to->qpn, RDMA_UDP_QKEY } };
	struct cursor after = *data;
	size_t header_size;
	int err;

	if (station_is_full(station))
		return -EAGAIN;
	header_size = ud_header_encode(&station->address, buffer);
	sge.length = header_size + data->left;
	cursor_read(&after, buffer + header_size, data->left);
	err = ibv_post_send(station->id->qp, &wr, &refused);
	if (err)
		return -err;
	station->posted++;
	*data = after;
	return 0;
}

bool station_peek(struct station *station, union address *source, struct iovec *payload)
{
	for (; station->read != station->received; station_drop(station)) {
		uint8_t *message = receive_buffer(station, station->read) + GRH_SIZE;
		size_t size = station->lengths[station->read % station->receive_count];
		size_t header_size = ud_header_decode(source, message, size);

		if (header_size) {
			address_set_gid(source, (union ibv_gid[]){ address_gid(&source->any) },
					address_scope(&station->address.any));
			*payload = (struct iovec){ message + header_size, size - header_size };
			return true;
		}
	}
	return false;
}

void station_drop(struct station *station)
{
	post_receive(station, station->read++);
}
