/* Whether the two ends of a link may copy to and from each other's memory. */
#pragma once

#include "shm/remote.h"

struct link;

enum reach { REACH_UNKNOWN, REACH_YES, REACH_NO };

/* Finds out on the first call. Only two processes of one user can, if each may trace the other. */
bool link_can_reach(struct link *link);

/* A copy has failed, as the next would too. From now on this link uses its ring alone. */
void link_stop_reaching(struct link *link);

/* remote_cut_off() for the link's peer, with a warning if that fails. */
void link_cut_off(struct link *link, struct remote_copy *theirs, uint64_t subject);
