/*
 * Saying who waits for what in a run that has not ended, by joining both ends of each connection.
 */
#pragma once

#include <jansson.h>

/*
 * Returns an array of sentences about our descendants and the processes that they are connected to.
 * The likely causes come first. This takes a fifth of a second, to see who is still making
 * progress.
 */
json_t *stuck_explain(void);

/* Print those sentences on standard error. */
void stuck_print(const json_t *sentences);
