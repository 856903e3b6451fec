/* Programs written for librdmacm look for this header here. */
#include <rdma/ib.h>
