/* Reporting free() and realloc() of a buffer that is lent to the device. See strict/loans.h. */
#pragma once

/* Redirect those calls in each library that has been loaded since the last time. Holds no lock. */
void frees_watch(void);
