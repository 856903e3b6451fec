/* What urcm inject asks of the hosts and their network, and how it asks. */
#pragma once

#include "carrier/tap/fault_plan.h"
#include "host.h"

/* Init listens here. A request is the target and the fault as text. Its reply is a complaint. */
#define FAULT_SOCKET HOSTS_DIRECTORY "/faults"

enum { FAULT_TEXT_SIZE = 4096 };

struct fault_request {
	char target[FAULT_TEXT_SIZE], fault[FAULT_TEXT_SIZE];
};

/* Some hosts, or the paths between two groups of hosts. */
struct target {
	bool is_pair;
	uint8_t networks[2][MAX_HOSTS + 1]; /* for each group and host, a bit for each network */
};

struct host_fault {
	enum { HOST_ISOLATE, HOST_HEAL, HOST_CRASH, HOST_IMPAIR, HOST_FOR_PROCESSES } kind;
	struct fault_plan plan; /* of HOST_IMPAIR */
	bool is_none;		/* the plan is empty, and is for the hosts' processes too */
};

/* These two return NULL, or what is wrong with @text. */
const char *target_read(struct target *target, const char *text);
const char *host_fault_read(struct host_fault *fault, const char *text);

/* Returns NULL once the fault is in force, or else why not, which the caller frees. */
char *host_fault_send(const char *target, const char *fault);
