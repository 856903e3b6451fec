/*
 * Waiting for the program to acknowledge events, as every call that destroys their subject must.
 * One lock guards the records of acknowledgement.
 */
#pragma once

void acks_lock(void);

/* Also makes each waiter look again. */
void acks_unlock(void);

/*
 * Block until @unacked, which is called under the lock, returns NULL. Until then it names an event
 * of @object that the program still holds; a wait that lasts seconds logs that name and @call.
 */
void acks_wait(const char *call, const char *(*unacked)(const void *object), const void *object);
