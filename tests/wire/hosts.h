/* Two hosts, as network namespaces of the test's own, joined by a veth pair with no route out. */
#pragma once

#include "api/ends.h"
#include "api/process.h"

#define NEAR "10.77.0.2"
#define FAR "10.77.0.1"

/* Their ports, if the adapter is infiniband. */
#define NEAR_GID "fe80::275:7200:a4d:2"
#define FAR_GID "fe80::275:7200:a4d:1"
enum { NEAR_LID = 2, FAR_LID = 1 };

/* A command that makes a host drop those of the RoCE packets that reach it which nft matches. */
#define DROP(which)                                                                                \
	"nft 'add table inet faults; add chain inet faults in { type filter hook input priority "  \
	"0; };"                                                                                    \
	"add rule inet faults in udp dport 4791 " which " counter drop'"

enum { PORT = 7471 };

/* Call it before anything else. The test is then on the near host; each has an interface eth0. */
void make_hosts(void);
/* The same, with that kind of adapter in both. */
void make_hosts_with(const char *adapter);

/* Make this thread, and the processes that it starts, part of one host. */
void go_far(void);
void go_near(void);

void run_far(const char *command);
struct process spawn_far(void (*body)(int parent, uint16_t port), uint16_t port);

int set_own_option(struct rdma_cm_id *id, int name, uint32_t value);

/* Call it before the library starts. Probes then begin after half an hour, which no test lasts. */
void postpone_keepalive_probes(void);
