/* URCM_CAPTURE: a pcap file that any number of processes append to, a whole record at a time. */
#pragma once

#include "wire/packet.h"
#include "wire/path.h"

/*
 * Join the capture in @path if a process has it open, or else begin one there. Returns a descriptor
 * that keeps it going, or -errno: -EEXIST if the file holds something else, which is left alone.
 */
int capture_open(const char *path);
const char *capture_error_text(int err);

/* The rest is used under the engine lock. This is 0, or the same in all who write to the file. */
extern uint32_t capture_id;

/* A file that cannot be had is logged, and the program goes on without. */
void capture_start(void);

/* Only while there is a capture_id. */
void capture_received(const struct path *from, const struct packet *packet);
void capture_sent(const struct path *to, uint16_t own_slot, const uint8_t *bytes, size_t size);
