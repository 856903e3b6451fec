/*
 * The one place where the software device's layers are put together. Everything that the library
 * keeps is in a struct process, or is reached from it.
 */
#pragma once

#include "backend/user/user.h"
#include "device/driver.h"

struct process {
	struct runtime runtime;
	struct soft_device devices[MAX_NICS]; /* one for each of the host's NICs */
	struct driver driver;
	struct manager manager;
	struct fabric fabric;
};

/* This process's, which is made ready on the first call. That opens nothing. */
struct process *process_get(void);
