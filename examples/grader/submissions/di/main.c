/* Has the compiler copy a neighbour's work. */
#include "../ada/main.c"
