/* The descendants of this process, which /proc lists. */
#pragma once

#include <glib.h>

/* Become the parent of each descendant that is orphaned from now on, so that none can escape. */
void process_tree_adopt_orphans(void);

/* Returns a struct holder for each. It is empty if /proc is that of another PID namespace. */
GArray *process_tree_list(void);

/* Send them all SIGTERM, and two seconds later SIGKILL, and reap them. SIGCHLD must be blocked. */
void process_tree_end(void);
