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
	URCM_OPTION_CM_RETRIES,	       /* 0 to 15; the default is 15 */
	URCM_OPTION_LOCAL_CM_TIMEOUT,  /* how long we may take to answer: 4.096 us x 2^(0 to 31); 20
					*/
	URCM_OPTION_REMOTE_CM_TIMEOUT, /* how long the peer may; 20 */

	/* The first PSN that our QP expects, below 2^24; random. Set it before connect or accept.
	 */
	URCM_OPTION_STARTING_PSN,

	/* When rdma_connect() ends UNREACHABLE; 0, the default, leaves that to the retries. */
	URCM_OPTION_CONNECT_DEADLINE_MS,

	/* How soon a connection to a host that has fallen silent ends; 30000, or 0 for never. */
	URCM_OPTION_KEEPALIVE_MS,
};

#endif
