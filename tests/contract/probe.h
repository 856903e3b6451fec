/*
 * Helpers for probes: programs that use only the public RDMA API and print what they observe,
 * one line a scenario, so that two implementations can be compared with diff.
 */
#pragma once

#include <errno.h>
#include <fcntl.h>
#include <netdb.h>
#include <poll.h>
#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <rdma/rdma_verbs.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../setup.h"

enum { EVENT_WAIT_MS = 8000, QUIET_MS = 400, SCENARIO_LIMIT_S = 40 };

struct scenario {
	const char *name;
	void (*run)(void);
};
#define SCENARIO(f)                                                                                \
	{                                                                                          \
#f, f                                                                              \
	}

struct side {
	struct rdma_event_channel *channel;
	struct rdma_cm_id *id;
	struct rdma_cm_event event; /* copy of the latest event */
	unsigned char data[256];    /* and of its private data */
	char buffer[16384] __attribute__((aligned(8)));
	struct ibv_mr *mr;
};

static const char *host;
static struct side listener, client, server;
static char bytes[256] __attribute__((unused)) = "hello";

#define WITH_DATA(n) (&(struct rdma_conn_param){ .private_data = bytes, .private_data_len = (n) })

#define SAY(...) (printf(" | " __VA_ARGS__), fflush(stdout))
#define MUST(ok)                                                                                   \
	do {                                                                                       \
		if (!(ok)) {                                                                       \
			SAY("FAILED %s: %s", #ok, strerror(errno));                                \
			_exit(1);                                                                  \
		}                                                                                  \
	} while (0)

static inline void result(const char *what, int ret)
{
	SAY("%s=%s", what, ret == 0 ? "ok" : strerrorname_np(ret > 0 ? ret : errno));
}

static inline void created(const char *what, const void *object)
{
	result(what, object ? 0 : -1);
}

static inline struct sockaddr *address(const char *node, unsigned port)
{
	struct addrinfo hints = { .ai_flags = AI_NUMERICHOST }, *info;
	char service[8];

	snprintf(service, sizeof(service), "%u", port);
	MUST(getaddrinfo(node, service, &hints, &info) == 0);
	return info->ai_addr;
}

static inline struct sockaddr *wildcard(unsigned port)
{
	return address(strchr(host, ':') ? "::" : "0.0.0.0", port);
}

/* Take and acknowledge the side's next event; false if none comes in time. */
static inline int take(struct side *side, int timeout_ms)
{
	if (!is_readable(side->channel->fd, timeout_ms))
		return 0;
	memset(side->data, 0xAA, sizeof(side->data));
	return setup_take_event(side->channel, &side->event, side->data);
}

static inline void report(struct side *side, int timeout_ms)
{
	const char *who = side == &client ? "client" : "server";

	if (take(side, timeout_ms))
		SAY("%s %s(%d) data=%d", who,
		    rdma_event_str(side->event.event) + strlen("RDMA_CM_EVENT_"),
		    side->event.status, side->event.param.conn.private_data_len);
	else
		SAY("%s quiet", who);
}

static inline void expect(struct side *side, enum rdma_cm_event_type type)
{
	MUST(take(side, EVENT_WAIT_MS) && side->event.event == type);
}

static inline void open_side(struct side *side, enum rdma_port_space space)
{
	MUST((side->channel = rdma_create_event_channel()));
	MUST(!rdma_create_id(side->channel, &side->id, side, space));
}

static inline void add_qp(struct side *side)
{
	struct ibv_qp_init_attr attr = { .cap = { 16, 16, 2, 2, 64 },
					 .qp_type = side->id->qp_type };

	MUST(!rdma_create_qp(side->id, NULL, &attr));
	MUST((side->mr = ibv_reg_mr(side->id->pd, side->buffer, sizeof(side->buffer),
				    IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
					    IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC)));
}

static inline unsigned start_listener(enum rdma_port_space space)
{
	open_side(&listener, space);
	MUST(setup_listen(listener.id, address(host, 0), 8));
	return ntohs(rdma_get_src_port(listener.id));
}

static inline void route_client(enum rdma_port_space space, unsigned port)
{
	open_side(&client, space);
	MUST(setup_route(client.id, address(host, port)));
}

static inline void prepare(enum rdma_port_space space)
{
	route_client(space, start_listener(space));
	add_qp(&client);
}

static inline void adopt_request(void)
{
	expect(&listener, RDMA_CM_EVENT_CONNECT_REQUEST);
	server.channel = listener.channel;
	server.id = listener.event.id;
	add_qp(&server);
}

static inline void establish(struct rdma_conn_param *param)
{
	prepare(RDMA_PS_TCP);
	MUST(!rdma_connect(client.id, param));
	adopt_request();
	MUST(!rdma_accept(server.id, param));
	expect(&client, RDMA_CM_EVENT_ESTABLISHED);
	expect(&server, RDMA_CM_EVENT_ESTABLISHED);
}

static inline struct ibv_qp_attr query(struct side *side)
{
	struct ibv_qp_attr attr;
	struct ibv_qp_init_attr init;

	MUST(!ibv_query_qp(side->id->qp, &attr, IBV_QP_STATE | IBV_QP_AV | IBV_QP_TIMEOUT, &init));
	return attr;
}

static inline struct ibv_wc completion(const char *what, struct ibv_cq *cq)
{
	struct ibv_wc wc = { 0 };

	for (int ms = 0; ms < EVENT_WAIT_MS; ms++, usleep(1000))
		if (ibv_poll_cq(cq, 1, &wc) == 1) {
			SAY("%s %s", what, ibv_wc_status_str(wc.status));
			return wc;
		}
	SAY("%s never completes", what);
	return wc;
}

/* Usage: PROBE ADDRESS [SCENARIO]. Each scenario has a process of its own. */
static inline int run_scenarios(const struct scenario *all, size_t count, int argc, char **argv)
{
	if (argc < 2)
		return fprintf(stderr, "usage: %s LOCAL_ADDRESS [SCENARIO]\n", argv[0]), 2;
	host = argv[1];
	for (size_t i = 0; i < count; i++) {
		int status;

		if (argc > 2 && strcmp(argv[2], all[i].name))
			continue;
		printf("%s", all[i].name);
		fflush(stdout);
		if (fork() == 0) {
			alarm(SCENARIO_LIMIT_S);
			all[i].run();
			_exit(0);
		}
		wait(&status);
		if (WIFSIGNALED(status))
			SAY("killed by SIG%s", sigabbrev_np(WTERMSIG(status)));
		putchar('\n');
	}
	return 0;
}
