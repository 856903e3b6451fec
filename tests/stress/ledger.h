/* The library's allocations, which the linker passes through here to be counted or failed. */
#pragma once

#include <stdbool.h>

/* Make the @nth from now fail, counting from 1. */
void ledger_fail(long nth);
bool ledger_has_failed(void);
/* Or all of them, until further notice. */
void ledger_starve(bool is_starved);

/* What this process holds. */
struct holdings {
	long allocations, descriptors, shared_mappings;
};

/* The loop lets go of some things a moment after the call, so these wait for it. */
struct holdings ledger_holdings(void);
void ledger_expect(struct holdings expected);
