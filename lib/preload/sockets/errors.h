/*
 * Why a connection broke. A Unix socket knows no error but ECONNRESET, and usually reports a broken
 * bridge as the end of the data. The label of our end has the truth, in any process that holds the
 * program's end. None of this takes a lock, and all of it keeps errno.
 */
#pragma once

#include "preload/sockets/label.h"

/* Whether the bridge of @fd has recorded a failure. If so, *ours is the label of our end. */
bool errors_read_failure(int fd, struct label *ours);

/*
 * The kernel has reported @error for the bridged socket @fd, or 0 for none. Returns the errno that
 * the program is to get, or 0. As with TCP, a connection's failure is reported only once.
 */
int errors_take(int fd, int error);

/* The same after a read of any descriptor, which has failed with @error or found the end. */
int errors_after_read(int fd, int error);

/* From now on the end of the data at the bridged socket @fd hides no error. */
void errors_dismiss(int fd);
