/*
 * usage: backend ADDRESS [SCENARIO]
 * Checks of the kernel backend, for root in the lab's guest, where ADDRESS is on rxe0.
 */
#include <stdint.h>
#include <sys/syscall.h>

#include "../contract/probe.h"

#define SECOND_ADDRESS "10.78.0.2"

static void shell(const char *command)
{
	MUST(system(command) == 0); /* NOLINT(cert-env33-c): the commands are constants */
}

static void add_second_device(void)
{
	shell("rdma link add rxe1 type rxe netdev second");
}

static int count_devices(void)
{
	int count;

	rdma_free_devices(rdma_get_devices(&count));
	return count;
}

/* Soft-RoCE's removal waits for every process to close the device. */
static void unused_device_can_be_removed(void)
{
	add_second_device();
	establish(NULL);
	shell("rdma link delete rxe1");
	SAY("removed");
}

static void wildcard_listener_serves_a_later_device(void)
{
	open_side(&listener, RDMA_PS_TCP);
	MUST(!rdma_bind_addr(listener.id, wildcard(0)) && !rdma_listen(listener.id, 1));
	SAY("devices=%d", count_devices());
	add_second_device();
	if (fork() == 0) {
		char port[8];

		snprintf(port, sizeof(port), "%u", ntohs(rdma_get_src_port(listener.id)));
		execlp("backend", "backend", SECOND_ADDRESS, "--connect", port, NULL);
		_exit(1);
	}
	adopt_request();
	MUST(!rdma_accept(server.id, NULL));
	expect(&server, RDMA_CM_EVENT_ESTABLISHED);
	SAY("accepted on %s, devices=%d", server.id->verbs->device->name, count_devices());
	MUST(!rdma_disconnect(server.id) && wait(NULL) > 0);
}

static int connect_to_port(const char *port)
{
	route_client(RDMA_PS_TCP, strtoul(port, NULL, 10));
	add_qp(&client);
	MUST(!rdma_connect(client.id, NULL));
	expect(&client, RDMA_CM_EVENT_ESTABLISHED);
	expect(&client, RDMA_CM_EVENT_DISCONNECTED);
	return 0;
}

static void id_binds_to_a_later_device(void)
{
	SAY("devices=%d", count_devices());
	add_second_device();
	host = SECOND_ADDRESS;
	establish(NULL);
	SAY("connected on %s", client.id->verbs->device->name);
}

static void devices_stay_in_the_kernels_order(void)
{
	count_devices();
	add_second_device();
	for (int round = 0; round < 2; round++) {
		struct ibv_context **list = rdma_get_devices(NULL);

		SAY("%s %s", list[0]->device->name, list[1]->device->name);
		rdma_free_devices(list);
	}
}

/* Soft-RoCE has no ECE, so these two stand in for libibverbs' calls. A QP has only some options. */
enum { VENDOR = 0x15b3, SUPPORTED_OPTIONS = 0x0f, REQUESTED_OPTIONS = 0x33 };

static uint32_t qp_options = SUPPORTED_OPTIONS;

int ibv_query_ece(struct ibv_qp *qp, struct ibv_ece *ece)
{
	(void)qp;
	*ece = (struct ibv_ece){ VENDOR, qp_options };
	return 0;
}

int ibv_set_ece(struct ibv_qp *qp, struct ibv_ece *ece)
{
	(void)qp;
	qp_options = ece->options & SUPPORTED_OPTIONS;
	return 0;
}

static void take_request_with_ece(void)
{
	route_client(RDMA_PS_TCP, start_listener(RDMA_PS_TCP));
	MUST(!rdma_set_local_ece(client.id, &(struct ibv_ece){ VENDOR, REQUESTED_OPTIONS }));
	MUST(!rdma_connect(client.id, &(struct rdma_conn_param){ .qp_num = 0x1234 }));
	expect(&listener, RDMA_CM_EVENT_CONNECT_REQUEST);
	server.id = listener.event.id;
}

static void accept_and_show_ece(void)
{
	struct ibv_ece ece;

	MUST(!rdma_accept(server.id, NULL));
	expect(&client, RDMA_CM_EVENT_CONNECT_RESPONSE);
	MUST(!rdma_get_remote_ece(client.id, &ece));
	SAY("offered=%#x QP has=%#x", ece.options, qp_options);
}

static void acceptor_offers_the_ece_options_that_it_has_applied(void)
{
	take_request_with_ece();
	add_qp(&server);
	accept_and_show_ece();
}

static void acceptor_with_its_own_qp_offers_no_ece_options(void)
{
	struct ibv_qp_init_attr attr = { .cap = { 1, 1, 1, 1 }, .qp_type = IBV_QPT_RC };

	take_request_with_ece();
	MUST((attr.send_cq = attr.recv_cq = ibv_create_cq(server.id->verbs, 2, NULL, NULL, 0)));
	MUST((server.id->qp = ibv_create_qp(server.id->pd, &attr)));
	accept_and_show_ece();
}

/* The start of rdma_ucm's GET_EVENT command, and of the event that it returns. */
enum { COMMAND_GET_EVENT = 12 };

struct get_event {
	uint32_t command;
	uint16_t in, out;
	uint64_t response;
};

struct kernel_event {
	uint64_t uid;
	uint32_t handle, type;
};

static enum { PASS, CLEAR_NEXT_UID, INVENT_EVENT } tampering;

/* The library fetches events with libc's write(), so this can act as a kernel with the race. */
ssize_t write(int fd, const void *buffer, size_t size)
{
	const struct get_event *request = buffer;
	struct kernel_event *event;
	ssize_t written = (ssize_t)size;

	if (tampering == PASS || size != sizeof(*request) || request->command != COMMAND_GET_EVENT)
		return syscall(SYS_write, fd, buffer, size);
	event = (struct kernel_event *)(uintptr_t)request->response;
	if (tampering == INVENT_EVENT)
		*event = (struct kernel_event){ 0, 1000000, RDMA_CM_EVENT_ESTABLISHED };
	else
		written = syscall(SYS_write, fd, buffer, size);
	event->uid = 0;
	tampering = PASS;
	return written;
}

static void event_without_uid_finds_its_id(void)
{
	prepare(RDMA_PS_TCP);
	MUST(!rdma_connect(client.id, NULL));
	adopt_request();
	MUST(!rdma_accept(server.id, NULL));
	expect(&client, RDMA_CM_EVENT_ESTABLISHED);
	tampering = CLEAR_NEXT_UID;
	report(&server, EVENT_WAIT_MS);
	MUST(tampering == PASS && server.event.id == server.id);
	rdma_destroy_qp(server.id);
	result("destroy", rdma_destroy_id(server.id));
}

static void event_of_no_id_is_dropped(void)
{
	open_side(&client, RDMA_PS_TCP);
	MUST(!rdma_resolve_addr(client.id, NULL, address(host, 7471), 2000));
	tampering = INVENT_EVENT;
	report(&client, EVENT_WAIT_MS);
	MUST(tampering == PASS);
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = {
		SCENARIO(unused_device_can_be_removed),
		SCENARIO(wildcard_listener_serves_a_later_device),
		SCENARIO(id_binds_to_a_later_device),
		SCENARIO(devices_stay_in_the_kernels_order),
		SCENARIO(acceptor_offers_the_ece_options_that_it_has_applied),
		SCENARIO(acceptor_with_its_own_qp_offers_no_ece_options),
		SCENARIO(event_without_uid_finds_its_id),
		SCENARIO(event_of_no_id_is_dropped),
	};

	if (argc == 4 && strcmp(argv[2], "--connect") == 0) {
		host = argv[1];
		return connect_to_port(argv[3]);
	}
	return run_scenarios(scenarios, sizeof(scenarios) / sizeof(scenarios[0]), argc, argv);
}
