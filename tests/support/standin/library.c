// Loaded as libcuda.so.1. Every function is looked up through `find`, which Python supplies.
static void *(*find)(const char *);

void use(void *(*finder)(const char *)) { find = finder; }

int cuGetProcAddress_v2(const char *name, void **function, int version, unsigned long long flags, int *outcome) {
    *function = find(name);
    if (outcome) *outcome = !*function;
    return 0;
}

// cuDNN's compiler wants these, to load what it has compiled.
int cuDriverGetVersion(int *version) { return *version = 13000, 0; }
#define IDLE(name) int name(void) { return 0; }
#define GIVES(name) int name(void **handle) { return *handle = &find, 0; }
GIVES(cuKernelGetFunction) GIVES(cuLibraryGetKernel) GIVES(cuLibraryLoadData)
IDLE(cuCtxGetCurrent) IDLE(cuCtxGetLimit) IDLE(cuCtxPopCurrent) IDLE(cuCtxPushCurrent) IDLE(cuDeviceGet)
IDLE(cuDeviceGetCount) IDLE(cuGetErrorName) IDLE(cuGetErrorString) IDLE(cuKernelGetAttribute) IDLE(cuKernelSetAttribute)
IDLE(cuLaunchCooperativeKernel) IDLE(cuLaunchKernel) IDLE(cuLaunchKernelEx) IDLE(cuLibraryLoadFromFile)
IDLE(cuLibraryUnload) IDLE(cuLinkAddData) IDLE(cuLinkComplete) IDLE(cuLinkCreate) IDLE(cuLinkDestroy)
IDLE(cuOccupancyMaxPotentialClusterSize) IDLE(cuStreamGetCtx)
