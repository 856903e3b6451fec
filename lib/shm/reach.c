#include "shm/reach.h"

#include "base/checkers.h"
#include "base/log.h"
#include "shm/link.h"

/* A checker sees nothing of what the kernel copies. */
static bool probe(const struct link *link)
{
	return link->links->allows_single_copy && link->is_own_user && !link_is_to_self(link) &&
	       link->peer.pid != getpid() && !checkers_see_copies() &&
	       remote_probe(link->peer.pid, &link->theirs->card);
}

bool link_can_reach(struct link *link)
{
	if (link->reach == REACH_UNKNOWN)
		link->reach = probe(link) ? REACH_YES : REACH_NO;
	return link->reach == REACH_YES;
}

void link_stop_reaching(struct link *link)
{
	store_relaxed(&link->ours->loans.is_welcome, 0);
	link->reach = REACH_NO;
}

void link_cut_off(struct link *link, struct remote_copy *theirs, uint64_t subject)
{
	if (remote_cut_off(theirs, link->peer.pid, subject))
		return;
	log_warn("process %d has been copying our memory for a second; no longer waiting for it",
		 link->peer.pid);
	link_stop_reaching(link);
}
