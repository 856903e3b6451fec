/*
 * Names of events and completion statuses, for logs. libibverbs has such functions, but depending
 * on it would load the system's copy ahead of a newer one that the program brings.
 */
#pragma once

#include <infiniband/verbs.h>

const char *event_name(enum ibv_event_type type);
const char *wc_status_name(enum ibv_wc_status status);
const char *wr_opcode_name(enum ibv_wr_opcode opcode);
const char *qp_type_name(enum ibv_qp_type type);

/* Names the lowest right in @access, which must not be 0. */
const char *access_name(unsigned access);
