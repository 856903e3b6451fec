/* repoll sets. */
#pragma once

#include "rsocket/socket.h"

/* RSOCKET_SET_CALLBACK. Returns -EINVAL if @owner is not a set. */
int poll_set_call_back(struct rsocket *owner, rsocket_callback *callback);
