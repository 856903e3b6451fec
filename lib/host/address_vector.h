/*
 * Between the address vectors of verbs and our paths, which have IP addresses on either link layer.
 * Calls hold the control lock, and record the reason for an error.
 */
#pragma once

#include "host/addresses.h"

/*
 * The path that @av names on @nic. Its peer is PEER_UNKNOWN if it stays on this host. A vector that
 * an adapter would accept, but on which it would reach nobody, gives PATH_TO_NOWHERE.
 */
int av_resolve(struct nic *nic, const struct ibv_ah_attr *av, struct path *path);

/* The reverse. Its sgid_index is GID_INDEX_NONE if @nic, which may be NULL, lacks the address. */
struct ibv_ah_attr av_describe(struct nic *nic, const struct path *path);

/* As gid_table_read(), but for either link layer. */
int av_read_gid(const struct nic *nic, unsigned index, struct gid_entry *entry);
unsigned av_gid_table_length(void);

/* Returns -ENETUNREACH, with a warning, if an InfiniBand port can reach no other host. */
int av_check_subnet(struct nic *nic);
