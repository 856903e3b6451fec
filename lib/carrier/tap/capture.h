/* URCM_CAPTURE: a pcap file that any number of processes append to, a whole record at a time. */
#pragma once

#include "wire/packet.h"
#include "wire/path.h"
#include "wire/pcap.h"

/*
 * Join the capture in @path if a process has it open, or else begin one there. Returns a descriptor
 * that keeps it going, or -errno: -EEXIST if the file holds something else, which is left alone.
 */
int capture_open(const char *path);
const char *capture_error_text(int err);

/* 0 if there is no capture; otherwise the same in all processes that write to the file. */
extern _Atomic uint32_t capture_id;

/*
 * Holds every shard's lock. A file that cannot be had is logged, and the program goes on without.
 */
void capture_start(void);

/* Record a packet as its receiver sees it. Holds any shard's lock. */
void capture_packet(const struct packet *packet, const struct path *from);
