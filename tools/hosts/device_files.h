/*
 * The devices' files in /sys and /dev, as real files for programs that make their own system calls.
 */
#pragma once

#include <stdbool.h>

bool device_files_exist(void);

/* Write those of every host, for the devices that this process's URCM_* variables describe. */
void device_files_write(void);
