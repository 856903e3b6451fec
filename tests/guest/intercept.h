/* Running a test's code just before each system call that urcm makes, as another thread might. */
#pragma once

/* Applies to the calling thread, until it is given NULL. @before gets the call's number. */
void intercept_system_calls(void (*before)(long call));
