/* URCM_TIME_SCALE: one factor for the timeouts of QPs and of the CM. */
#pragma once

#include <stdint.h>

/* Read the setting. Until then, the factor is 1. */
void time_scale_start(void);

/* Never 0, unless @duration_ns is. */
uint64_t time_scaled(uint64_t duration_ns);
