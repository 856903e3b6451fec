/* The rules between users. These need root, and run in a namespace of their own. */
#include <linux/capability.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#include "ends.h"
#include "process.h"
#include "runtime/name.h"

enum { ALICE = 60001, BOB = 60002 };

/* With the right to bind low ports, which anyone can have in a user namespace. */
static void become(uid_t user)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct data[_LINUX_CAPABILITY_U32S_3] = {
		{ CAP_TO_MASK(CAP_NET_BIND_SERVICE), CAP_TO_MASK(CAP_NET_BIND_SERVICE) }
	};

	assert_ok(prctl(PR_SET_KEEPCAPS, 1));
	assert_ok(setuid(user));
	assert_ok(syscall(SYS_capset, &header, data));
}

static const struct {
	uid_t listener, connector;
	uint16_t port;
	bool connects;
} cases[] = {
	{ ALICE, BOB, 7471, true }, { 0, BOB, 999, true },    { ALICE, ALICE, 999, true },
	{ ALICE, BOB, 999, false }, { ALICE, 0, 999, false },
};

static void serve(int parent, uint16_t i)
{
	become(cases[i].listener);
	tell(parent, listen_at(ip("127.0.0.1", cases[i].port)));
	if (!cases[i].connects) {
		hear(parent);
		ck_assert(!is_readable(listener.channel->fd, 0));
		return;
	}
	accept_next(&server);
	expect_text(&server, "hello");
}

static void visit(int parent, uint16_t i)
{
	become(cases[i].connector);
	start_connecting(&client, ip("127.0.0.1", cases[i].port));
	expect(&client, cases[i].connects ? RDMA_CM_EVENT_ESTABLISHED : RDMA_CM_EVENT_REJECTED,
	       cases[i].connects ? 0 : 8);
	if (cases[i].connects)
		send_text(&client, "hello");
}

LOOP_TEST(on_a_low_port_only_root_and_oneself_are_trusted, COUNT(cases))
{
	struct process serving = spawn(serve, _i);

	hear(serving.fd);
	join(spawn(visit, _i));
	if (!cases[_i].connects)
		tell(serving.fd, 0);
	join(serving);
}

static void listen_as_alice(int parent, uint16_t unused)
{
	become(ALICE);
	tell(parent, listen_at(ip("127.0.0.1", 0)));
	hear(parent);
}

/* The namespace has just one such name. */
static void ask_for_status(int parent, uint16_t user)
{
	struct sockaddr_un name = { AF_UNIX };
	FILE *names = fopen("/proc/net/unix", "r");
	int fd = socket(AF_UNIX, SOCK_STREAM, 0);
	char line[256], *found = NULL;
	size_t length;

	while (!found && fgets(line, sizeof(line), names))
		found = strstr(line, "@" NAME_PREFIX "status/");
	ck_assert_ptr_nonnull(found);
	length = strcspn(found, "\n");
	memcpy(&name.sun_path[1], found + 1, length - 1);
	become(user);
	assert_ok(connect(fd, &name, offsetof(struct sockaddr_un, sun_path) + length));
	tell(parent, read(fd, line, sizeof(line)) > 0);
}

TEST(only_root_and_oneself_can_list_ones_connections)
{
	hear(spawn(listen_as_alice, 0).fd);
	ck_assert(hear(spawn(ask_for_status, ALICE).fd));
	ck_assert(hear(spawn(ask_for_status, 0).fd));
	ck_assert(!hear(spawn(ask_for_status, BOB).fd));
}

static void serve_after_dropping_root(int parent, uint16_t port)
{
	struct end second = { 0 };

	listen_at(ip("127.0.0.1", port));
	tell(parent, 0);
	accept_next(&server);
	assert_ok(setuid(ALICE));
	tell(parent, 0);
	expect_text(&server, "before");
	accept_next(&second);
	expect_text(&second, "after");
	connect_to(&client, ip("127.0.0.1", port + 1));
	send_text(&client, "outwards");
}

LOOP_TEST(a_server_that_drops_root_keeps_its_connections_and_makes_new_ones, 2)
{
	uint16_t port = _i ? 998 : 7471;
	struct process serving = spawn(serve_after_dropping_root, port);
	struct end second = { 0 };

	listen_at(ip("127.0.0.1", port + 1));
	hear(serving.fd);
	connect_to(&client, ip("127.0.0.1", port));
	hear(serving.fd);
	send_text(&client, "before");
	connect_to(&second, ip("127.0.0.1", port));
	send_text(&second, "after");
	accept_next(&server);
	expect_text(&server, "outwards");
	join(serving);
}
