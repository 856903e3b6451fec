/* The files in each port's counters/, which show the totals of host/counters.h. */
#pragma once

/* Start counting, unless that has been done, and have the running processes add their figures. */
void counter_files_collect(void);

/* Write the files of each device in the tree at @root. Returns 0 or -errno. */
int counter_files_write(const char *root);
