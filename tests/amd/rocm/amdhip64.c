/* Stands in for the HIP runtime. FAKE_ADDRESSES lists the visible GPUs, in HIP's order. */
#include <stdio.h>
#include <stdlib.h>

int hipDeviceGetPCIBusId(char *text, int size, int device) {
    snprintf(text, size, "%.12s", getenv("FAKE_ADDRESSES") + 13 * device);
    return 0;
}
