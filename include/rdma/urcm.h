/* What urcm adds to the interface of librdmacm. */
#ifndef RDMA_URCM_H
#define RDMA_URCM_H

#include <rdma/rdma_cma.h>

/*
 * A level for rdma_set_option(). Each value is a uint32_t; one out of range is EINVAL. A child
 * starts with its listener's values, and any other id with those of the environment variable that
 * is named like the option, without "OPTION_". With the kernel's CM, the level is unknown: ENOSYS.
 */
#define URCM_OPTION 0x7572

enum {
	/* These three go in the REQ, and hold for both ends. Set them before rdma_connect(). */
	URCM_OPTION_CM_RETRIES, /* 0 to 15, which is the default */
	/* How long we, and the peer, may take to answer: 4.096 us x 2^(0 to 31), by default 20. */
	URCM_OPTION_LOCAL_CM_TIMEOUT,
	URCM_OPTION_REMOTE_CM_TIMEOUT,

	/* The first PSN that our QP expects; random by default. Set it before connect or accept. */
	URCM_OPTION_STARTING_PSN,

	/* When rdma_connect() ends UNREACHABLE; 0, the default, leaves that to the retries. */
	URCM_OPTION_CONNECT_DEADLINE_MS,

	/* How soon a connection to a silent host ends; 30000 by default, and 0 for never. */
	URCM_OPTION_KEEPALIVE_MS,
};

#endif
