/* Finding a function in one particular part of the program, whatever else has the same name. */
#pragma once

/*
 * The function @name of the library or executable that @address lies in; or NULL. A library has to
 * export it. The executable need not, unless it has been stripped.
 */
void *lookup_beside(const void *address, const char *name);
