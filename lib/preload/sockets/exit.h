/*
 * The end of a process that owns bridges. A QP ends with its process, so the bridges have to finish
 * what TCP leaves to the kernel, or pass to an heir. That is a background process, and no child of
 * the owner. It ends once its bridges are closed and all their data is delivered.
 */
#pragma once

/* Leave the listeners to an heir, which binds the RDMA ports again. The caller holds the lock. */
void heir_take_listeners(void);

/* The caller of the rest holds no lock. */

/*
 * Leave the connections to an heir, with their QPs and the data of those that are closed. Only the
 * software device can do that. Returns 0 or -errno.
 */
int heir_take_connections(void);

/* Release the program's files, as its exit would. Devices and standard error are kept. */
void exit_release_files(void);

/* Deliver the data that the rsockets hold, or leave it to an heir. */
void exit_deliver_before_exec(void);

/* Deliver what has been written, and keep alive the sockets that other processes hold. */
void exit_finish_bridges(void);
