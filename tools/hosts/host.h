/*
 * The hosts of urcm hosts, as any process among them finds them. Hosts are numbered from 1, and
 * networks from 0. Host H is on network N as ethN, with the addresses 10.77.N.H and fd77:N::H.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/*
 * This is in memory, and only the run's processes see it. It has a directory for each host, with
 * ns/ and root as in /proc/PID unless the host has crashed.
 */
#define HOSTS_DIRECTORY "/dev/urcm"

#define HOST_NAME "host%u"
#define HOST_DIRECTORY HOSTS_DIRECTORY "/" HOST_NAME
#define HOST_IPV4 "10.77.%u.%u"
#define HOST_IPV6 "fd77:%u::%u"

enum { MAX_HOSTS = 254, MAX_NETWORKS = 8, ALL_NETWORKS = (1 << MAX_NETWORKS) - 1 };

struct cluster {
	unsigned host_count, network_count;
};

/* The order is that of entering them. */
enum { SPACE_NET, SPACE_UTS, SPACE_IPC, SPACE_MOUNT, SPACE_ROOT, SPACE_COUNT };

/* Descriptors of a host's namespaces, and of its root directory in case that is a chroot. */
struct namespaces {
	int fds[SPACE_COUNT];
};

/* Their paths within /proc/PID or a host's directory. */
extern const char *const namespace_paths[SPACE_COUNT];

/* These two set errno if they fail. Entering leaves the process in the root directory. */
bool namespaces_open(struct namespaces *namespaces, const char *directory);
bool namespaces_enter(const struct namespaces *namespaces);
void namespaces_close(const struct namespaces *namespaces);

/* Whether @path and @fd are the same namespace. */
bool namespace_is(const char *path, int fd);

/* Where one of a host's namespaces is. The caller frees the path. */
char *host_path(unsigned host, int space);

/* Returns 0 outside urcm hosts. */
unsigned host_count(void);

/* Exits with a message unless the process is under urcm hosts, and that has such a host. */
void host_require(unsigned host, int exit_status);

/*
 * Read "host3" or "host3-eth1", in the manner of base/items.h. *@networks gets a bit for the
 * network that is named, or else ALL_NETWORKS.
 */
bool host_read_name(const char **text, unsigned *host, uint8_t *networks);

/* Move this process to @host, and keep its working directory. */
void host_enter(unsigned host);
