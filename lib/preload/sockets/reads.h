/* What we know of how the program reads its bridged sockets. This chooses between fast paths. */
#pragma once

#include "preload/sockets/bridge.h"

/* These three take no lock. */

/*
 * The id of the bridged socket at @fd, or 0. It may be stale in a thread that has read a bridged
 * socket before. Other threads, such as urcm's own, verify it.
 */
uint64_t reads_guess_id(int fd);

/* The calling thread is about to read the socket @id. True if it has to call reads_report(). */
bool reads_need_report(uint64_t id);

/* The calling thread is about to wait. Returns whether it has ever read a bridged socket. */
bool reads_report_wait(void);

/* The caller of these holds the lock. */

/* The calling thread is about to read the program's end of @bridge, at @fd. */
void reads_report(struct bridge *bridge, int fd);

/* Data that was not announced is being queued for the program. */
void reads_count_delivery(struct bridge *bridge);

/* Whether the program has answered each of many deliveries in a row with a read that we saw. */
bool reads_are_all_seen(const struct bridge *bridge);

/* Make the next read take the lock. */
void reads_ask_for_report(const struct bridge *bridge);
