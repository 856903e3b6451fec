/* refusal serve|visit ADDRESS: two refusals between two hosts. refusal option ADDRESS: ours. */
#include "../../include/rdma/urcm.h"
#include "../contract/probe.h"

enum { PORT = 7471, CLOSED_PORT = 7472 };

static void serve(void)
{
	open_side(&listener, RDMA_PS_TCP);
	MUST(!rdma_bind_addr(listener.id, address(host, PORT)) && !rdma_listen(listener.id, 1));
	MUST(take(&listener, -1) && listener.event.event == RDMA_CM_EVENT_CONNECT_REQUEST);
	MUST(strcmp((char *)listener.data, "hello") == 0);
	MUST(!rdma_reject(listener.event.id, bytes, 5));
}

static void visit(unsigned port)
{
	route_client(RDMA_PS_TCP, port);
	add_qp(&client);
	MUST(!rdma_connect(client.id, WITH_DATA(5)));
	report(&client, EVENT_WAIT_MS);
}

int main(int argc, char **argv)
{
	MUST(argc == 3);
	host = argv[2];
	if (strcmp(argv[1], "serve") == 0) {
		serve();
	} else if (strcmp(argv[1], "visit") == 0) {
		visit(CLOSED_PORT);
		visit(PORT);
		SAY("'%s'", client.data);
	} else {
		open_side(&client, RDMA_PS_TCP);
		result("option", rdma_set_option(client.id, URCM_OPTION, URCM_OPTION_KEEPALIVE_MS,
						 &(uint32_t){ 0 }, sizeof(uint32_t)));
	}
	putchar('\n');
	return 0;
}
