// The little that cuBLASLt's bindings and cuDNN's front end ask of the driver and the runtime
// before they will make descriptors and plans.

// Where these fields lie in CUDA 13's cudaDeviceProp, counted in ints.
enum { MAJOR = 90, MINOR = 91, MULTIPROCESSORS = 96 };

int cuDriverGetVersion(int *version) {
  *version = 13000;
  return 0;
}

int cudaGetDevice(int *device) {
  *device = 0;
  return 0;
}

int cudaGetDeviceProperties(int *properties, int device) {
  properties[MAJOR] = 9, properties[MINOR] = 0, properties[MULTIPROCESSORS] = 132;
  return 0;
}

// cuDNN generates no kernel unless it finds all of these.
#define GIVES_A_HANDLE(name) \
  int name(void **handle) {  \
    *handle = handle;        \
    return 0;                \
  }
#define DOES_NOTHING(name) \
  int name(void) { return 0; }

GIVES_A_HANDLE(cuKernelGetFunction)
GIVES_A_HANDLE(cuLibraryGetKernel)
GIVES_A_HANDLE(cuLibraryLoadData)
DOES_NOTHING(cuCtxGetCurrent)
DOES_NOTHING(cuCtxGetLimit)
DOES_NOTHING(cuCtxPopCurrent)
DOES_NOTHING(cuCtxPushCurrent)
DOES_NOTHING(cuDeviceGet)
DOES_NOTHING(cuDeviceGetCount)
DOES_NOTHING(cuGetErrorName)
DOES_NOTHING(cuGetErrorString)
DOES_NOTHING(cuKernelGetAttribute)
DOES_NOTHING(cuKernelSetAttribute)
DOES_NOTHING(cuLaunchCooperativeKernel)
DOES_NOTHING(cuLaunchKernel)
DOES_NOTHING(cuLaunchKernelEx)
DOES_NOTHING(cuLibraryLoadFromFile)
DOES_NOTHING(cuLibraryUnload)
DOES_NOTHING(cuLinkAddData)
DOES_NOTHING(cuLinkComplete)
DOES_NOTHING(cuLinkCreate)
DOES_NOTHING(cuLinkDestroy)
DOES_NOTHING(cuOccupancyMaxPotentialClusterSize)
DOES_NOTHING(cuStreamGetCtx)
