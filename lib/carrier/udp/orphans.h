/*
 * Closing the connections of a process that has been killed. Calls hold the control lock.
 *
 * A peer on another host sees no ICMP error while some other process keeps port 4791 open. So each
 * process writes, in the port's shared memory, the CM message that would close each of its
 * connections. When it dies, a survivor sends those messages, as Linux's CM would have.
 */
#pragma once

#include "base/list.h"
#include "base/timer.h"
#include "carrier/udp/port_memory.h"
#include "wire/mad.h"
#include "wire/path.h"

/* One process's use of one port's table. */
struct orphans {
	const struct path *at;
	struct port_mapping table; /* a copy, whose memory is NULL while there is no table */
	struct list records;	   /* of our own connections */

	/* Sending the messages of dead processes. */
	struct timer timer;
	uint32_t cursor;
	bool needs_another_pass;
};

/* One connection's message. */
struct close_record;

void orphans_init(struct orphans *orphans, const struct path *at);

/* Move our records to another table. The old one, if there is one, is still mapped. */
void orphans_use_table(struct orphans *orphans, const struct port_mapping *table);

/* Stop, without writing to the table: in the child of a fork, its entries are the parent's. */
void orphans_stop(struct orphans *orphans);

/* Set the message for a connection, creating *@record if that is NULL. */
void orphans_record(struct orphans *orphans, struct close_record **record, const struct path *to,
		    const uint8_t mad[MAD_SIZE]);

/* Free *@record, unless it is NULL, and set it to NULL. */
void orphans_forget(struct close_record **record);

/* Close the connections of the process in @slot, which has died. */
void orphans_adopt(struct orphans *orphans, uint16_t slot);

/* Connect to each process that has connections, to hear of its death. Adopt those of the dead. */
void orphans_watch_owners(struct orphans *orphans);
