/*
 * failover COUNT: two hosts share two networks and COUNT connections, and the first network is cut.
 * It prints the CPU microseconds that the two hosts together spend on each connection:
 *   to make it and arm its alternate path;
 *   to migrate it, deliver one message, and arm the old path.
 *
 * Elapsed time would be dominated, for a small COUNT, by the fixed wait before a QP migrates.
 * The hosts are new network namespaces, so run this under tests/in-namespace.
 */
#include "peer.h"

enum { PORT = 18500, SERVER_HOST = 0x0a4d0001 /* 10.77.0.1 */, PATIENCE_US = 300000000 };

/* A command that gives this host an address on both networks. */
#define JOIN_NETWORKS(host)                                                                        \
	"ip addr add 10.77.0." host "/24 dev first && ip link set first up && "                    \
	"ip addr add 10.78.0." host "/24 dev second && ip link set second up"
#define AWAIT_CARRIERS "until [ $(ip link | grep -c 'state UP') = 2 ]; do sleep 0.01; done"

static pthread_barrier_t *barrier;
static clockid_t server_clock;

static void meet(void)
{
	pthread_barrier_wait(barrier);
}

static void run(const char *command)
{
	MUST(system(command) == 0); /* NOLINT(cert-env33-c): the commands are our own */
}

static void add_network(const char *name, pid_t server)
{
	char command[128];

	snprintf(command, sizeof(command), "ip link add %s type veth peer name %s netns %d", name,
		 name, server);
	run(command);
}

static void open_host(struct peer *peer, int count)
{
	run(AWAIT_CARRIERS);
	peer_open(peer, 1);
	peer->host = SERVER_HOST;
	peer->cq_size = count;
	peer->has_channels = true;
}

static _Noreturn void serve(int count)
{
	struct peer peer;

	MUST(!unshare(CLONE_NEWNET));
	meet(); /* the client adds the networks between these two */
	meet();
	run(JOIN_NETWORKS("1"));
	open_host(&peer, count);
	peer_listen(&peer, PORT);
	meet();
	for (;;)
		peer_step(&peer);
}

static bool is_armed(struct ibv_qp *qp)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	MUST(!ibv_query_qp(qp, &attr, IBV_QP_PATH_MIG_STATE, &init));
	return attr.path_mig_state == IBV_MIG_ARMED;
}

static void await_armed(struct rdma_cm_id **ids, int count)
{
	double limit_us = now_us() + PATIENCE_US;

	for (int i = 0; i < count; i++)
		for (; !is_armed(ids[i]->qp); usleep(10000))
			MUST(now_us() < limit_us);
}

static double cpu_us(void)
{
	return clock_us(CLOCK_PROCESS_CPUTIME_ID) + clock_us(server_clock);
}

static void measure(struct peer *peer, int count)
{
	struct rdma_cm_id **ids = calloc(count, sizeof(struct rdma_cm_id *));
	double start_us, arming_us;

	MUST(ids);
	/* One more connection, made first, pays for starting the library. */
	await_armed((struct rdma_cm_id *[]){ peer_connect_many(peer, false, PORT, 1, NULL) }, 1);
	start_us = cpu_us();
	peer_connect_many(peer, false, PORT, count, ids);
	await_armed(ids, count);
	arming_us = cpu_us() - start_us;

	start_us = cpu_us();
	run("ip link set first down");
	for (int i = 0; i < count; i++)
		MUST(!rdma_post_sendv(ids[i], NULL, NULL, 0, IBV_SEND_SIGNALED));
	peer_await_many(peer->cq, count);
	await_armed(ids, count);
	printf("%f %f\n", arming_us / count, (cpu_us() - start_us) / count);
	free(ids);
}

int main(int argc, char **argv)
{
	int count = argc == 2 ? count_from(argv[1]) : 0;
	struct peer peer;
	pid_t server;

	if (!count)
		error(2, 0, "usage: failover COUNT");
	MUST(!setenv("URCM_FAILOVER", "on", true) && !unshare(CLONE_NEWNET));
	barrier = barrier_new(2);
	server = fork_child();
	if (server == 0)
		serve(count);
	MUST(!clock_getcpuclockid(server, &server_clock));
	meet();
	add_network("first", server);
	add_network("second", server);
	meet();
	run(JOIN_NETWORKS("2"));
	open_host(&peer, count);
	meet();
	measure(&peer, count);
	return 0;
}
