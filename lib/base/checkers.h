/*
 * Telling ThreadSanitizer and Valgrind's tools about memory that we access as an adapter would.
 * They cannot see an adapter's accesses, so a program that is correct on one must not be blamed for
 * ours. Valgrind is recognised only if its headers were there when urcm was built.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

bool checkers_is_valgrind(void);
bool checkers_is_thread_sanitizer(void);

/*
 * Marks a function that may run in a thread that ThreadSanitizer no longer knows, or on stack that
 * AddressSanitizer has left poisoned, as it does when a thread is cancelled.
 */
#define NOT_FOR_SANITIZERS __attribute__((no_sanitize("thread", "address")))

/* Whether a race or memory checker is running this process. */
bool checkers_are_present(void);

/* What this thread does between these two calls is not reported as a race. */
void checkers_begin_hiding(void);
void checkers_end_hiding(void);

/* The program's next access to this memory is not to be a race with the hidden ones. */
void checkers_forget_accesses(const void *start, size_t size);

/* Valgrind's tools do not see that pthread_once() orders its function before all later calls. */
void checkers_happens_before(const void *key);
void checkers_happens_after(const void *key);

/* These bytes count as initialised. */
void checkers_mark_defined(const void *start, size_t size);

/* Have AddressSanitizer check an access of ours. It sees only the longer ones by itself. */
void checkers_check_address(const void *start, size_t size, bool is_write);

/*
 * Have AddressSanitizer and memcheck report any access to this part of a block, until it is freed.
 */
void checkers_forbid(const void *start, size_t size);

/* Tell Valgrind that we have overwritten these instructions. */
void checkers_code_has_changed(const void *start, size_t size);

/* Have @report called when the program frees a block that a sanitizer's allocator will unmap. */
void checkers_report_unmapping(void (*report)(const void *start, size_t size));
