/*
 * What ping-server and ping-client share. One ping goes as it does in rping:
 *
 *   1. The client SENDs an offer, which says where its text is and where to put the echo.
 *   2. The server READs the text, WRITEs it back, and SENDs an empty message to say so.
 *
 * The client's CPU takes no part in step 2 until that last message: this is what RDMA is for.
 */
#pragma once

#include "example.h"

enum { PING_SIZE = 64 };

/* In network byte order. */
struct ping_offer {
	uint64_t text_address, echo_address;
	uint32_t text_key, echo_key;
};
