#include "carrier/udp/orphans.h"

#include <stdlib.h>

#include "base/log.h"
#include "carrier/backlog.h"
#include "carrier/shm/peers.h"
#include "carrier/shm/slots.h"

/* Nobody waits for an answer, so each message is sent a few times in case it is lost. */
#define REPEAT_NS (128 * NS_PER_MS)
/* Many messages are spread out in time, so that they do not overflow the peer's socket. */
#define PAUSE_NS NS_PER_MS

enum { SENDS = 4, SENDS_PER_PAUSE = 64 };

struct close_record {
	struct list node;
	struct orphans *orphans;
	struct close_entry *entry; /* NULL if it is not in a table */
	struct close_message message;
};

/* Entries */

static uint32_t end_of_used(const struct orphans *orphans)
{
	const struct port_mapping *table = &orphans->table;

	return table->memory ? MIN(atomic_load(&table->memory->end_of_used), table->entry_count)
			     : 0;
}

static bool change_owner(struct close_entry *entry, uint32_t from, uint32_t to)
{
	return load_relaxed(&entry->owner) == from &&
	       atomic_compare_exchange_strong(&entry->owner, &from, to);
}

static struct close_entry *take_entry(const struct orphans *orphans)
{
	struct port_memory *memory = orphans->table.memory;
	uint32_t count = orphans->table.entry_count, first = atomic_load(&memory->first_free);

	for (uint32_t i = first; i < count; i++) {
		uint32_t end = atomic_load(&memory->end_of_used);

		/*
		 * Raise the table's end first, so that survivors find the entry if we die just
		 * after taking it.
		 */
		while (end <= i && !atomic_compare_exchange_weak(&memory->end_of_used, &end, i + 1))
			continue;
		if (change_owner(&memory->entries[i], 0, home_slot)) {
			atomic_compare_exchange_strong(&memory->first_free, &first, i + 1);
			return &memory->entries[i];
		}
	}
	return NULL;
}

static void free_entry(const struct orphans *orphans, struct close_entry *entry)
{
	struct port_memory *memory = orphans->table.memory;
	uint32_t index = entry - memory->entries, first = atomic_load(&memory->first_free);

	entry->message = (struct close_message){ 0 };
	entry->sends_left = 0;
	atomic_store(&entry->owner, 0);
	while (first > index && !atomic_compare_exchange_weak(&memory->first_free, &first, index))
		continue;
}

/* Our own connections */

COLD static void log_unrecorded(const union ibv_gid *remote, const char *reason)
{
	log_debug("%s, so if this process is killed, %s will learn of it only by its keepalive",
		  reason, gid_text(remote).text);
}

static void publish(struct close_record *record)
{
	if (!record->orphans->table.memory)
		return;
	if (!record->entry)
		record->entry = take_entry(record->orphans);
	if (record->entry)
		record->entry->message = record->message;
	else
		log_unrecorded(&record->message.remote, "the table of connections is full");
}

static void withdraw(struct close_record *record)
{
	if (record->entry)
		free_entry(record->orphans, record->entry);
	record->entry = NULL;
}

void orphans_record(struct orphans *orphans, struct close_record **record, const struct path *to,
		    const uint8_t mad[MAD_SIZE])
{
	if (*record && (*record)->orphans != orphans)
		orphans_forget(record);
	if (!*record) {
		*record = calloc(1, sizeof(**record));
		if (!*record) {
			log_unrecorded(&to->remote, "memory is short");
			return;
		}
		(*record)->orphans = orphans;
		list_append(&orphans->records, &(*record)->node);
	}
	(*record)->message = (struct close_message){ to->remote, to->scope };
	memcpy((*record)->message.mad, mad, CLOSE_MESSAGE_SIZE);
	publish(*record);
}

void orphans_forget(struct close_record **record)
{
	if (!*record)
		return;
	withdraw(*record);
	list_remove(&(*record)->node);
	free(*record);
	*record = NULL;
}

/* Those of dead processes */

static void send_message(struct orphans *orphans, struct close_entry *entry)
{
	struct close_message message = entry->message;
	struct path to = { .local = orphans->at->local,
			   .remote = message.remote,
			   .scope = message.scope };
	uint8_t mad[MAD_SIZE] = { 0 };

	memcpy(mad, message.mad, sizeof(message.mad));
	/* Its owner may have died between taking the entry and writing to it. */
	if (!gid_is_any(&to.remote))
		carrier_send_mad(&to, mad);
	entry->sends_left = MIN(entry->sends_left - 1, SENDS);
	if (entry->sends_left)
		orphans->needs_another_pass = true;
	else
		free_entry(orphans, entry);
}

/* Each pass over the table sends every adopted message once. */
static void continue_pass(struct timer *timer)
{
	struct orphans *orphans = container_of(timer, struct orphans, timer);
	uint32_t end = end_of_used(orphans);

	for (unsigned sent = 0; orphans->cursor < end && sent < SENDS_PER_PAUSE;) {
		struct close_entry *entry = &orphans->table.memory->entries[orphans->cursor++];

		if (atomic_load(&entry->owner) == home_slot && entry->sends_left) {
			send_message(orphans, entry);
			sent++;
		}
	}
	if (orphans->cursor < end) {
		timer_start(&control_shard->timers, &orphans->timer, PAUSE_NS);
		return;
	}
	if (orphans->needs_another_pass)
		timer_start(&control_shard->timers, &orphans->timer, REPEAT_NS);
	orphans->cursor = 0;
	orphans->needs_another_pass = false;
}

/* The entries become ours, so that they are adopted again if we die too. */
static void adopt_entries(struct orphans *orphans, uint16_t slot)
{
	uint32_t end = end_of_used(orphans), count = 0;

	for (uint32_t i = 0; i < end; i++) {
		struct close_entry *entry = &orphans->table.memory->entries[i];

		if (change_owner(entry, slot, home_slot)) {
			entry->sends_left = SENDS;
			count++;
		}
	}
	if (!count)
		return;
	log_debug("closing %u connections of the dead process in slot %u", count, slot);
	orphans->needs_another_pass = true;
	timer_start(&control_shard->timers, &orphans->timer, 0);
}

void orphans_adopt(struct orphans *orphans, uint16_t slot)
{
	if (slot_is_valid(slot) && slot != home_slot)
		adopt_entries(orphans, slot);
}

void orphans_watch_owners(struct orphans *orphans)
{
	uint32_t end = end_of_used(orphans);

	for (uint32_t i = 0; i < end; i++) {
		uint32_t slot = atomic_load(&orphans->table.memory->entries[i].owner);

		if (slot_is_valid(slot) && peers_dial(slot) == -ECONNREFUSED)
			orphans_adopt(orphans, slot);
	}
}

/* Starting and stopping */

void orphans_init(struct orphans *orphans, const struct path *at)
{
	*orphans = (struct orphans){ .at = at, .timer.fire = continue_pass };
	list_init(&orphans->records);
}

void orphans_use_table(struct orphans *orphans, const struct port_mapping *table)
{
	list_for_each_entry(struct close_record, record, &orphans->records, node)
		withdraw(record);
	orphans->table = *table;
	orphans->cursor = 0;
	/* Any entries that have our slot were left by a process that had the slot before us. */
	adopt_entries(orphans, home_slot);
	list_for_each_entry(struct close_record, record, &orphans->records, node)
		publish(record);
}

void orphans_stop(struct orphans *orphans)
{
	for (struct list *node; (node = list_pop(&orphans->records));) {
		struct close_record *record = container_of(node, struct close_record, node);

		record->orphans = NULL;
		record->entry = NULL;
	}
	timer_stop(&control_shard->timers, &orphans->timer);
}
