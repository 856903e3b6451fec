#include "hosts.h"

#include <fcntl.h>
#include <rdma/urcm.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static int near_host, far_host;

static int new_host(void)
{
	assert_ok(unshare(CLONE_NEWNET));
	return open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC);
}

void go_far(void)
{
	assert_ok(setns(far_host, CLONE_NEWNET));
}

void go_near(void)
{
	assert_ok(setns(near_host, CLONE_NEWNET));
}

void run_far(const char *command)
{
	go_far();
	run(command);
	go_near();
}

#define SET_UP(address)                                                                            \
	"ip link set lo up && ip link set eth0 addrgenmode none && ip addr add " address           \
	"/24 dev eth0 && ip link set eth0 up"
#define AWAIT_CARRIER "until ip link show eth0 | grep -q 'state UP'; do sleep 0.01; done"

void make_hosts(void)
{
	char command[128];

	far_host = new_host();
	near_host = new_host();
	snprintf(command, sizeof(command),
		 "ip link add eth0 type veth peer name eth0 netns /proc/%d/fd/%d", getpid(),
		 far_host);
	run(command);
	run(SET_UP(NEAR));
	run_far(SET_UP(FAR) " && " AWAIT_CARRIER);
	run(AWAIT_CARRIER);
}

void make_hosts_with(const char *adapter)
{
	assert_ok(setenv("URCM_ADAPTER", adapter, 1));
	make_hosts();
}

struct process spawn_far(void (*body)(int parent, uint16_t port), uint16_t port)
{
	struct process process;

	go_far();
	process = spawn(body, port);
	go_near();
	return process;
}

int set_own_option(struct rdma_cm_id *id, int name, uint32_t value)
{
	return rdma_set_option(id, URCM_OPTION, name, &value, sizeof(value));
}

void postpone_keepalive_probes(void)
{
	assert_ok(setenv("URCM_KEEPALIVE_MS", "3600000", 1));
}
