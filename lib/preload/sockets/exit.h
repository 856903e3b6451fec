/* The end of a process that owns bridges. The caller of these holds no lock. */
#pragma once

/* Let go of the program's files, as its exit would. Devices and standard error are kept. */
void exit_release_files(void);

/* See to it that what has been given to the rsockets survives an exec. */
void exit_deliver_before_exec(void);

/* Deliver what has been written, and see to the sockets that other processes still hold. */
void exit_finish_bridges(void);
