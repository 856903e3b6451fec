/*
 * Heirs. An heir is a background process that takes over bridges when their owner exits or calls
 * exec, and ends once they are closed and all their data is delivered. It is no child of the owner.
 */
#pragma once

/* Leave the listeners to an heir, which takes the RDMA ports anew. The caller holds the lock. */
void heir_take_listeners(void);

/*
 * Leave the connections to an heir, with their QPs and the data of those that are closed. Only the
 * software device can do that. Returns 0 or -errno. The caller holds no lock.
 */
int heir_take_connections(void);
