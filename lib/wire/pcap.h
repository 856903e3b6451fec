/* Packets as a capture file holds them: pcap with nanoseconds, and raw IP. */
#pragma once

#include <time.h>

#include "wire/packet.h"
#include "wire/path.h"

enum { PCAP_HEADER_SIZE = 24, PCAP_MAX_RECORD = 16 + 40 + UINT16_MAX };

void pcap_put_header(uint8_t out[PCAP_HEADER_SIZE]);

/*
 * Wrap a packet that has arrived by @from in the IP and UDP headers and the ICRC that the wire
 * would give it. Payload that does not fit an IP packet is left out. Returns the size of the
 * record.
 */
size_t pcap_put_record(uint8_t out[PCAP_MAX_RECORD], const struct timespec *time,
		       const struct path *from, const struct packet *packet);
