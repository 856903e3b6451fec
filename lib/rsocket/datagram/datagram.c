/* A datagram socket's calls, and its UDP socket. */
#include "rsocket/datagram/datagram.h"

#include <limits.h>
#include <stdlib.h>

#include "rsocket/service.h"

enum { MAX_UDP = 1 << 16, MAX_DISCARDS_PER_CALL = 64 };

/* UD cannot tell that a peer has restarted, so its QP number is confirmed by UDP this often. */
#define CONFIRM_NS NS_PER_S

/*
 * Bind or connect, by system call number. Datagrams can arrive from then on, so the service has to
 * wait for them. That is arranged first, because the system call cannot be undone.
 */
static int start(struct rsocket *socket, long call, const union address *address)
{
	int err = service_await_readable(socket, socket->fd);

	if (!err)
		err = sys_result(syscall(call, socket->fd, address, address_size(&address->any)));
	return err ? err
		   : sys(getsockname, socket->fd, &socket->local,
			 &(socklen_t){ sizeof(socket->local) });
}

static int bind_to(struct rsocket *socket, const union address *address)
{
	return start(socket, SYS_bind, address);
}

/* The kernel then drops UDP datagrams from other senders. A wildcard address means loopback. */
static int connect_to(struct rsocket *socket, const union address *address)
{
	int err = start(socket, SYS_connect, address);

	/* With port 0 the kernel names no peer. */
	if (!err &&
	    sys(getpeername, socket->fd, &socket->remote, &(socklen_t){ sizeof(socket->remote) }))
		socket->remote = *address;
	return err;
}

/* Sending */

static int send_udp(struct rsocket *socket, const union address *to,
		    const struct destination *destination, struct cursor *data)
{
	const struct ud_endpoint *endpoint = destination ? destination->endpoint : NULL;
	struct datagram_header header = { !data, endpoint ? endpoint->id->qp->qp_num : 0,
					  endpoint ? endpoint->address : socket->local };
	size_t size = data ? data->left : 0;
	uint8_t *bytes = size < MAX_UDP ? malloc(DATAGRAM_MAX_HEADER + size) : NULL;
	struct cursor after = data ? *data : (struct cursor){ 0 };
	size_t header_size;
	int result;

	if (!bytes)
		return size < MAX_UDP ? -ENOMEM : -EMSGSIZE;
	header_size = udp_header_encode(&header, bytes);
	cursor_read(&after, bytes + header_size, size);
	result = sys(sendto, socket->fd, bytes, header_size + size, MSG_DONTWAIT, to,
		     address_size(&to->any));
	free(bytes);
	/* Drop the datagram if the socket is full, since nothing would wake us when it drains. */
	if (result < 0 && result != -EAGAIN)
		return result;
	if (data)
		*data = after;
	return 0;
}

static void progress(struct rsocket *socket)
{
	list_for_each_entry(struct ud_endpoint, endpoint, &socket->datagrams->endpoints, in_socket)
		if (ud_endpoint_progress(endpoint))
			socket_notify(socket);
}

static bool takes_ud(const struct destination *destination, size_t size)
{
	return destination && destination->ah && destination->qpn &&
	       destination->used_ns - destination->confirmed_ns < CONFIRM_NS &&
	       ud_endpoint_fits(destination, size);
}

static int send_datagram(struct rsocket *socket, struct transfer *transfer)
{
	const union address *to =
		transfer->address.any.sa_family ? &transfer->address : &socket->remote;
	struct destination *destination;
	int err = to->any.sa_family ? 0 : -EDESTADDRREQ;

	if (!err && !address_port(&socket->local.any))
		err = bind_to(socket, &socket->local);
	if (err)
		return err;
	destination = destination_at(socket, to);
	if (!takes_ud(destination, transfer->data.left))
		return send_udp(socket, to, destination, &transfer->data);
	if (ud_endpoint_is_full(destination->endpoint))
		progress(socket);
	return ud_endpoint_send(destination, &transfer->data);
}

/* Receiving */

static void learn(struct rsocket *socket, const union address *source,
		  const struct datagram_header *header)
{
	struct destination *destination = destination_at(socket, source);

	if (destination) {
		destination->qpn = header->qpn;
		destination->confirmed_ns = destination->used_ns;
	}
	if (!header->is_control)
		send_udp(socket, source, destination, NULL);
}

/* Consume control and malformed UDP datagrams. Returns whether a data datagram is next. */
static bool find_udp(struct rsocket *socket)
{
	struct datagrams *datagrams = socket->datagrams;

	for (int i = 0; datagrams->has_udp; i++) {
		uint8_t bytes[DATAGRAM_MAX_HEADER];
		struct datagram_header header;
		union address source = { 0 };
		int size = sys(recvfrom, socket->fd, bytes, sizeof(bytes), MSG_PEEK | MSG_DONTWAIT,
			       &source, &(socklen_t){ sizeof(source) });
		bool is_ours = size >= 0 && udp_header_decode(&header, bytes, size);

		if (is_ours && !header.is_control)
			return true;
		if (size >= 0)
			sys(recvfrom, socket->fd, NULL, 0L, MSG_DONTWAIT, NULL, NULL);
		if (is_ours)
			learn(socket, &source, &header);
		if (size < 0 || i == MAX_DISCARDS_PER_CALL) {
			datagrams->has_udp = false;
			service_await_readable(socket, socket->fd);
		}
	}
	return false;
}

static void on_readable(struct rsocket *socket)
{
	socket->datagrams->has_udp = true;
	if (find_udp(socket))
		socket_notify(socket);
}

static void deliver(struct transfer *transfer, const uint8_t *payload, size_t size)
{
	transfer->excess = size - MIN(size, transfer->data.left);
	cursor_write(&transfer->data, payload, size - transfer->excess);
}

static int receive_udp(struct rsocket *socket, struct transfer *transfer)
{
	uint8_t *bytes = malloc(MAX_UDP);
	int size = bytes ? sys(recvfrom, socket->fd, bytes, (long)MAX_UDP,
			       MSG_DONTWAIT | (transfer->flags & MSG_PEEK), &transfer->address,
			       &(socklen_t){ sizeof(transfer->address) })
			 : -ENOMEM;
	struct datagram_header header;
	size_t header_size = size < 0 ? 0 : udp_header_decode(&header, bytes, size);

	if (header_size)
		deliver(transfer, bytes + header_size, size - header_size);
	if (header_size && !(transfer->flags & MSG_PEEK))
		learn(socket, &transfer->address, &header);
	free(bytes);
	return size < 0 || header_size ? MIN(size, 0) : -EAGAIN;
}

/* Returns an endpoint that has a datagram for the program, or NULL. */
static struct ud_endpoint *find_ud(struct rsocket *socket, union address *source,
				   struct iovec *payload)
{
	list_for_each_entry(struct ud_endpoint, endpoint, &socket->datagrams->endpoints,
			    in_socket) {
		for (; ud_endpoint_peek(endpoint, source, payload); ud_endpoint_drop(endpoint)) {
			*source = address_in_family(source, socket->family);
			if (!socket->remote.any.sa_family || address_equal(source, &socket->remote))
				return endpoint;
		}
	}
	return NULL;
}

static int receive_datagram(struct rsocket *socket, struct transfer *transfer)
{
	struct ud_endpoint *endpoint;
	struct iovec payload;

	if (find_udp(socket))
		return receive_udp(socket, transfer);
	progress(socket);
	endpoint = find_ud(socket, &transfer->address, &payload);
	if (!endpoint)
		return -EAGAIN;
	deliver(transfer, payload.iov_base, payload.iov_len);
	if (!(transfer->flags & MSG_PEEK)) {
		ud_endpoint_drop(endpoint);
		/* Move the endpoint to the end, so that the others are not starved. */
		list_remove(&endpoint->in_socket);
		list_append(&socket->datagrams->endpoints, &endpoint->in_socket);
	}
	return 0;
}

static short readiness(struct rsocket *socket)
{
	int events = POLLOUT | POLLWRNORM;

	list_for_each_entry(struct ud_endpoint, endpoint, &socket->datagrams->endpoints, in_socket)
		if (ud_endpoint_is_full(endpoint))
			events = 0;
	if (find_udp(socket) || find_ud(socket, &(union address){ 0 }, &(struct iovec){ 0 }))
		events |= POLLIN | POLLRDNORM;
	return (short)events;
}

static void arm(struct rsocket *socket)
{
	list_for_each_entry(struct ud_endpoint, endpoint, &socket->datagrams->endpoints, in_socket)
		ibv_req_notify_cq(endpoint->cq, 0);
}

static void close_datagrams(struct rsocket *socket)
{
	struct datagrams *datagrams = socket->datagrams;

	list_for_each_entry(struct ud_endpoint, endpoint, &datagrams->endpoints, in_socket)
		rdma_destroy_qp(endpoint->id);
	list_for_each_entry(struct destination, destination, &datagrams->by_use, by_use)
		destination_destroy(datagrams, destination);
	list_for_each_entry(struct ud_endpoint, endpoint, &datagrams->endpoints, in_socket)
		ud_endpoint_destroy(endpoint);
	free(datagrams);
	socket_end(socket);
}

int datagrams_open(struct rsocket *socket)
{
	static const struct socket_ops ops = { .bind = bind_to,
					       .connect = connect_to,
					       .send = send_datagram,
					       .receive = receive_datagram,
					       .progress = progress,
					       .arm = arm,
					       .readiness = readiness,
					       .take_event = destination_take_event,
					       .on_readable = on_readable,
					       .close = close_datagrams };
	struct datagrams *datagrams = calloc(1, sizeof(*datagrams));

	if (!datagrams)
		return -ENOMEM;
	list_init(&datagrams->endpoints);
	list_init(&datagrams->by_use);
	socket->datagrams = datagrams;
	socket->ops = &ops;
	return sys(socket, socket->family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
}
