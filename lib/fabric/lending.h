/* Lent packets on a link: this joins transport/loan.h to shm/loans.h. */
#pragma once

#include "fabric/carrier.h"
#include "transport/loan.h"

/* A lent packet's payload, while the packet is being received. */
struct link_loan {
	struct loan loan;
	struct link *link;
	struct loan_terms terms;
};

/* These two are as in struct qp_ops, and hold the shard's lock. */
bool lending_is_better(struct fabric_sender *sender, uint16_t peer, uint32_t length);
void lending_send(struct fabric_sender *sender, const struct packet *packet,
		  const struct lent *what);

/* End the loans and grants of @owner, or all if that is NULL. The caller holds every lock. */
void lending_recall(struct fabric *fabric, const void *owner);

/* Decode a RECORD_LENT into @packet, which then refers to @loan. False if it breaks the rules. */
bool lending_decode(struct link *link, const struct ring_record *record, struct packet *packet,
		    struct link_loan *loan);
