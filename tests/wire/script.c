#include "script.h"

#include <netinet/udp.h>
#include <unistd.h>

#include "wire/icrc.h"
#include "wire/service.h"

int far_socket;
int seen_tos, seen_ttl;
uint8_t seen_bytes[2048];
static struct udp_ends ends;
static union address near_port;

int open_port(const char *host, uint16_t port)
{
	int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);

	if (bind(fd, ip(host, port), sizeof(struct sockaddr_in)) == 0)
		return fd;
	close(fd);
	return -1;
}

void script_from(uint16_t port)
{
	ends = (struct udp_ends){ address_gid(ip(FAR, 0)), address_gid(ip(NEAR, 0)), port };
	address_copy(&near_port, ip(NEAR, ROCE_PORT));
	go_far();
	far_socket = open_port(FAR, port);
	go_near();
	assert_ok(setsockopt(far_socket, IPPROTO_IP, IP_RECVTOS, &(int){ 1 }, sizeof(int)));
	assert_ok(setsockopt(far_socket, IPPROTO_IP, IP_RECVTTL, &(int){ 1 }, sizeof(int)));
}

void make_scripted_host(void)
{
	make_hosts();
	script_from(ROCE_PORT);
}

struct mad receive_mad(void)
{
	_Alignas(struct cmsghdr) char control[64];
	uint8_t bytes[512];
	struct msghdr message = { .msg_iov = &(struct iovec){ bytes, sizeof(bytes) },
				  .msg_iovlen = 1,
				  .msg_control = control,
				  .msg_controllen = sizeof(control) };
	struct packet packet;
	struct mad mad;

	ck_assert(is_readable(far_socket, PATIENCE_MS));
	ck_assert_int_eq(recvmsg(far_socket, &message, 0), 280);
	for (struct cmsghdr *one = CMSG_FIRSTHDR(&message); one; one = CMSG_NXTHDR(&message, one)) {
		if (one->cmsg_type == IP_TOS)
			seen_tos = *CMSG_DATA(one);
		else
			memcpy(&seen_ttl, CMSG_DATA(one), sizeof(seen_ttl));
	}
	ck_assert(packet_decode(&packet, bytes, 276) && mad_decode(&mad, packet.payload));
	return mad;
}

struct packet receive_packet(void)
{
	struct packet packet;

	do {
		ssize_t size;

		ck_assert(is_readable(far_socket, PATIENCE_MS));
		size = recv(far_socket, seen_bytes, sizeof(seen_bytes), 0);
		ck_assert(size > ICRC_SIZE && packet_decode(&packet, seen_bytes, size - ICRC_SIZE));
	} while (packet.dest_qpn == MAD_QPN);
	return packet;
}

void send_packet(const struct packet *packet, const void *payload, int spoil)
{
	size_t size = packet_size(packet);
	uint8_t bytes[512];

	memcpy(packet_encode(packet, bytes), payload, packet->length);
	icrc_append(&(struct icrc_series){ ends }, bytes, size);
	if (spoil >= 0)
		bytes[spoil] ^= 1;
	ck_assert_int_gt(sendto(far_socket, bytes, size + ICRC_SIZE, 0, &near_port.any,
				sizeof(near_port.v4)),
			 0);
}

void send_joined(const struct packet *packets, size_t count)
{
	struct icrc_series series = { ends };
	int each = (int)packet_size(packets) + ICRC_SIZE;
	uint8_t bytes[1024], *end = bytes;

	for (size_t i = 0; i < count; i++, end += each) {
		packet_encode(&packets[i], end);
		icrc_append(&series, end, each - ICRC_SIZE);
	}
	assert_ok(setsockopt(far_socket, IPPROTO_UDP, UDP_SEGMENT, &each, sizeof(each)));
	ck_assert_int_gt(
		sendto(far_socket, bytes, end - bytes, 0, &near_port.any, sizeof(near_port.v4)), 0);
	assert_ok(setsockopt(far_socket, IPPROTO_UDP, UDP_SEGMENT, &(int){ 0 }, sizeof(int)));
}

const struct packet mad_header = { OP_SEND_ONLY,     TRANSPORT_UD, .dest_qpn = 1,
				   .qkey = MAD_QKEY, .src_qpn = 1, .length = MAD_SIZE };

void send_mad(struct mad mad, int spoil)
{
	uint8_t bytes[MAD_SIZE];

	mad_encode(&mad, bytes);
	send_packet(&mad_header, bytes, spoil);
}

struct mad request_for(const char *header_dst)
{
	struct mad req = { MAD_REQ,
			   .local_id = 7,
			   .service_id = RDMA_IB_IP_PS_TCP + PORT,
			   .guid = 1,
			   .qpn = SCRIPT_QPN,
			   .pkey = 0xffff,
			   .mtu = IBV_MTU_1024,
			   .local_cm_timeout = 20,
			   .local_gid = address_gid(ip(FAR, 0)),
			   .remote_gid = address_gid(ip(NEAR, 0)) };

	ip_header_encode(&(struct ip_header){ 4, 1, req.local_gid, address_gid(ip(header_dst, 0)) },
			 req.private_data);
	return req;
}

struct packet connect_script_to(struct end *end, uint32_t qpn)
{
	struct mad request = request_for(NEAR), reply;

	request.local_id = request.qpn = qpn;
	request.initiator_depth = 1;
	request.retry_count = 7;
	request.ack_timeout = 20;
	send_mad(request, -1);
	take_request(end);
	assert_ok(rdma_accept(end->id, NULL));
	do
		reply = receive_mad();
	while (reply.remote_id != request.local_id);
	send_mad((struct mad){ MAD_RTU, .local_id = request.local_id, .remote_id = reply.local_id },
		 -1);
	expect(end, RDMA_CM_EVENT_ESTABLISHED, 0);
	return (struct packet){ .dest_qpn = reply.qpn,
				.psn = reply.starting_psn,
				.ack_request = true };
}
