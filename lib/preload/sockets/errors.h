/*
 * Why a connection broke. A Unix socket knows no error but ECONNRESET, and usually reports a broken
 * bridge as the end of the data. The label of our end has the true error, and any process that
 * holds the program's end can read it. These calls take no lock, and keep errno unless they say
 * otherwise.
 */
#pragma once

#include "preload/sockets/label.h"

/* Whether the bridge of @fd has recorded a failure. If so, *ours is the label of our end. */
bool errors_read_failure(int fd, struct label *ours);

/* SO_ERROR of the bridged socket @fd. As with TCP, a failure is reported only once. */
int errors_take(int fd);

/*
 * A read of any descriptor has failed with @error, or 0 at the end. Returns the true errno, or 0.
 */
int errors_after_read(int fd, int error);

/*
 * The same for the @result of libc's call, which asked for @size bytes. Returns what the program is
 * to get, and sets errno if that is -1.
 */
ssize_t errors_correct_result(int fd, ssize_t result, size_t size);

/* The errno that the bridged socket @fd shows as the end of the data, or 0. It stays unreported. */
int errors_find_hidden(int fd);

/* From now on, the end of the data at the bridged socket @fd is reported as just that. */
void errors_dismiss(int fd);
