#include "servers.h"

static void serve_on_request(int parent, uint16_t port)
{
	listen_at(ip(FAR, port));
	for (;;) {
		tell(parent, 0);
		if (hear(parent) == NEXT) {
			accept_next(&server);
			continue;
		}
		expect_text(&server, "ping");
		post_recv(&server, 0, 1024);
		send_text(&server, "pong");
	}
}

struct process start_server(uint16_t port)
{
	struct process peer = spawn_far(serve_on_request, port);

	hear(peer.fd);
	return peer;
}

void connect_to_server(struct end *end, struct process peer, uint16_t port)
{
	tell(peer.fd, NEXT);
	connect_to(end, ip(FAR, port));
	hear(peer.fd);
}

struct process connect_to_new_server(struct end *end, uint16_t port)
{
	struct process peer = start_server(port);

	connect_to_server(end, peer, port);
	return peer;
}

void ping(struct end *end, struct process peer)
{
	tell(peer.fd, ECHO);
	send_text(end, "ping");
	expect_text(end, "pong");
	post_recv(end, 0, 1024);
	hear(peer.fd);
}
