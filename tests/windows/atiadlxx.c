/* A stand-in for AMD's display library, for Windows and Linux. Tests steer it through the stand_in_ functions.

   Its machine has a Radeon with three entries, of which the first has no sensors; an NVIDIA card; and an APU.
   With REAL_HEADERS it is built on AMD's own structures in place of those below. */
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#ifdef REAL_HEADERS
#include "adl_sdk.h"
#else
typedef void *(*ADL_MAIN_MALLOC_CALLBACK)(int);
typedef struct {
    int iSize, iAdapterIndex;
    char strUDID[256];
    int iBusNumber, iDeviceNumber, iFunctionNumber, iVendorID;
    char strAdapterName[256], rest[1036];
} AdapterInfo;
typedef struct { char strDriverVer[256], rest[768]; } ADLVersionsInfoX2;
typedef struct { uint16_t usSensors[256]; int rest[16]; } ADLPMLogSupportInfo;
typedef struct { uint16_t usSensors[256]; uint32_t ulSampleRate; int rest[15]; } ADLPMLogStartInput;
typedef struct { void *pLoggingAddress; int rest[14]; } ADLPMLogStartOutput;
typedef struct {
    uint32_t ulVersion, ulActiveSampleRate;
    uint64_t ulLastUpdated;
    uint32_t ulValues[256][2], rest[256];
} ADLPMLogData;
#endif

enum { OK = 0, WARNING = 1, ERROR = -1, BAD_ARGUMENT = -3, BAD_SIZE = -4, NOT_SUPPORTED = -8, ENTRIES = 5, HANDLE = 70 };

static struct { int bus, vendor; const char *name; uint16_t sensors[12]; } entries[ENTRIES] = {
    {0x7a, 1002, "AMD Radeon(TM) Graphics", {1, 2, 19, 23, 28, 33}},
    {0x01, 10, "NVIDIA GeForce RTX 4060", {0}},
    {0x03, 1002, "AMD Radeon RX 9070 XT", {0}},
    {0x03, 1002, "AMD Radeon RX 9070 XT", {1, 2, 8, 19, 23, 27, 35, 55, 73}},
    {0x03, 1002, "AMD Radeon RX 9070 XT", {1, 2, 8, 19, 23, 27, 35, 55, 73}},
};
static ADLPMLogData logs[ENTRIES];
static int started[ENTRIES], held;
static char failing[64];

/* The function of that name fails from now on. */
void stand_in_fail(const char *name) { snprintf(failing, sizeof failing, "%s", name); }
void stand_in_vendor(int entry, int vendor) { entries[entry].vendor = vendor; }
/* The contexts, devices and logs that are open. */
int stand_in_held(void) { return held; }

/* As the driver does: one value for each sensor that was asked for, and a new stamp. */
void stand_in_refresh(int entry, const uint32_t *by_sensor) {
    for (int at = 0; logs[entry].ulValues[at][0]; at++) logs[entry].ulValues[at][1] = by_sensor[logs[entry].ulValues[at][0]];
    logs[entry].ulLastUpdated += 500000;
}

/* All 64 bits must come back. */
#define CONTEXT ((void *)0x1234500000001)
#define ENTER(context) if ((context) != CONTEXT) return BAD_ARGUMENT; if (!strcmp(failing, __func__)) return ERROR

int ADL2_Main_Control_Create(ADL_MAIN_MALLOC_CALLBACK allocate, int connected_only, void **context) {
    ENTER(CONTEXT);
    if (connected_only != 1) return BAD_ARGUMENT;
    memset(allocate(64), 1, 64);
    *context = CONTEXT;
    held++;
    return OK;
}

int ADL2_Main_Control_Destroy(void *context) { ENTER(context); held--; return OK; }

int ADL2_Adapter_NumberOfAdapters_Get(void *context, int *count) { ENTER(context); *count = ENTRIES; return OK; }

int ADL2_Adapter_AdapterInfo_Get(void *context, AdapterInfo *infos, int size) {
    ENTER(context);
    if (size != ENTRIES * sizeof *infos) return BAD_SIZE;
    for (int at = 0; at < ENTRIES; at++) {
        infos[at] = (AdapterInfo){.iAdapterIndex = at, .iBusNumber = entries[at].bus, .iVendorID = entries[at].vendor};
        strcpy(infos[at].strAdapterName, entries[at].name);
    }
    return OK;
}

int ADL2_Graphics_VersionsX2_Get(void *context, ADLVersionsInfoX2 *versions) {
    ENTER(context);
    strcpy(versions->strDriverVer, "25.10.13.01");
    return WARNING; /* the other strings are missing */
}

int ADL2_Device_PMLog_Device_Create(void *context, int entry, unsigned *device) {
    ENTER(context);
    *device = HANDLE + entry;
    held++;
    return OK;
}

int ADL2_Device_PMLog_Device_Destroy(void *context, unsigned device) {
    ENTER(context);
    if (device - HANDLE >= ENTRIES || started[device - HANDLE]) return BAD_ARGUMENT;
    held--;
    return OK;
}

int ADL2_Adapter_PMLog_Support_Get(void *context, int entry, ADLPMLogSupportInfo *support) {
    ENTER(context);
    if (!entries[entry].sensors[0]) return NOT_SUPPORTED;
    memset(support, 0xff, sizeof *support);
    memcpy(support->usSensors, entries[entry].sensors, sizeof entries[entry].sensors);
    return OK;
}

int ADL2_Adapter_PMLog_Start(void *context, int entry, ADLPMLogStartInput *in, ADLPMLogStartOutput *out, unsigned device) {
    ENTER(context);
    if (device != (unsigned)(HANDLE + entry)) return BAD_ARGUMENT;
    /* What an earlier user left; and after the list's end, pairs that look like a clock, as on real cards. */
    logs[entry] = (ADLPMLogData){.ulActiveSampleRate = in->ulSampleRate, .ulLastUpdated = 134000000000000000};
    for (int at = 0; at < 256; at++) logs[entry].ulValues[at][0] = 1, logs[entry].ulValues[at][1] = 4;
    for (int at = 0; (logs[entry].ulValues[at][0] = in->usSensors[at]); at++) {}
    out->pLoggingAddress = &logs[entry];
    started[entry] = 1;
    held++;
    return OK;
}

int ADL2_Adapter_PMLog_Stop(void *context, int entry, unsigned device) {
    ENTER(context);
    if (device != (unsigned)(HANDLE + entry) || !started[entry]) return BAD_ARGUMENT;
    started[entry] = 0;
    held--;
    return OK;
}
