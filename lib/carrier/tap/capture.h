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

/* The rest is used under the main lock. Starts out zero. */
struct capture {
	uint32_t id; /* 0 if there is no capture; otherwise the same in all who write to the file */
	int fd;
	uint8_t record[PCAP_MAX_RECORD];
};

/* A file that cannot be had is logged, and the program goes on without. */
void capture_start(struct capture *capture);

/* Only while there is an id. */
void capture_received(struct capture *capture, const struct path *from,
		      const struct packet *packet);
void capture_sent(struct capture *capture, const struct path *to, uint16_t own_slot,
		  const uint8_t *bytes, size_t size);
