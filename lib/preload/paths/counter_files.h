/* The files in a port's counters/, which is a symlink to the directory of host/counters.h. */
#pragma once

/* Have the running processes report their traffic, and write each device's files again. */
void counter_files_refresh(void);
